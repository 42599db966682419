# Three kinds of node, with staged data on InfiniBand.
version: 1
ssd_dir: /local

network:
  interface: ib0
  ports: 20000-29999

defaults:
  memory: 4G
  ssd: 100G

limits:
  per_job:
    memory: 64G

node_classes:
  # No SSD: m-benefactors, which spill to the SSDs of the job's other nodes.
  thin[001-128]:
    ssd_dir: []
    memory: 8G
  # Two SSDs and no DRAM to spare: s-benefactors.
  io[1-4]:
    ssd_dir: [/nvme0, /nvme1]
    memory: 0

policies:
  # A quarter of the job's nodes serve all of it.
  quarter:
    nodes: 25%
    memory: 16G
    ssd: 400G
  memory-only:
    memory: 16G
    ssd: 0
