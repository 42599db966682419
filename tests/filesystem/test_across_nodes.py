"""Several nodes of a Slurm job use one directory."""

import json

SHARED_FILE = """
import os, sys
rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
path, size, count = os.environ["NVM_STAGING_DIR"] + "/shared", 47008, 600
block = lambda n: n.to_bytes(4, "little") * (size // 4)
if sys.argv[1] == "write":
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    for n in range(rank, count, ranks):
        os.pwrite(fd, block(n), n * size)
    os.close(fd)
else:
    assert open(path, "rb").read() == b"".join(map(block, range(count)))
"""


def test_a_shared_file_is_written_in_strides_from_three_nodes(cluster):
    (cluster.pfs / "shared.py").write_text(SHARED_FILE)
    script = "set -e; srun python3 shared.py write; srun python3 shared.py read"
    flags = ["--nvm-staging-memory=3M", "--nvm-staging-ssd=4M"]
    cluster.sbatch(script, "-N3", "--ntasks-per-node=2", *flags).succeed()
    expected = b"".join(n.to_bytes(4, "little") * (47008 // 4) for n in range(600))
    assert (cluster.pfs / "shared").read_bytes() == expected


def test_one_rank_can_use_the_whole_area(cluster):
    script = 'head -c 30M /dev/urandom > copy; dd if=copy of="$NVM_STAGING_DIR/f" bs=1M'
    flags = ["--nvm-staging-memory=12M", "--nvm-staging-ssd=0", "--nvm-staging-drain-rate=8M"]
    cluster.sbatch(script, "-N3", "--nvm-staging-summary=summary.json", *flags).succeed()
    summary = json.loads((cluster.pfs / "summary.json").read_text())
    assert [each["received_bytes"] > 1 << 20 for each in summary["benefactors"]] == [True] * 3
    assert (cluster.pfs / "f").read_bytes() == (cluster.pfs / "copy").read_bytes()


def test_nodes_see_each_others_names_and_appends(cluster):
    script = """set -e; cd "$NVM_STAGING_DIR"; mkdir tmp; head -c 12M /dev/zero > tmp/backlog
        srun sh -c 'for n in $(seq 50); do echo $SLURM_PROCID $n >> tmp/log; done'
        srun sh -c 'echo $SLURM_PROCID > tmp/rank$SLURM_PROCID'
        mv tmp final
        srun sh -c 'test ! -e tmp && test "$(cat final/rank*)" = "$(seq 0 2)"'"""
    cluster.sbatch(script, "-N3", "--nvm-staging-drain-rate=4M").succeed()
    expected = sorted(f"{rank} {n}" for rank in range(3) for n in range(1, 51))
    assert sorted((cluster.pfs / "final/log").read_text().splitlines()) == expected
    assert not (cluster.pfs / "tmp").exists()
