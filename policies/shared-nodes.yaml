# Nodes that run several jobs at once. Keep limits.per_node.memory out of RealMemory.
version: 1
ssd_dir: /local
epilog_timeout: 2m

defaults:
  memory: 2G
  ssd: 50G

limits:
  per_job:
    memory: 8G
    ssd: 200G
  per_node:
    memory: 24G
    ssd: 800G

policies:
  large:
    memory: 8G
    ssd: 200G
  # As large, but easy on a busy file system.
  gentle:
    policy: large
    drain-rate: 200MB/s
  best-effort:
    on-failure: bypass
