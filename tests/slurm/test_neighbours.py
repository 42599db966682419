"""What a second user of the test cluster can do to the first one's area: nothing."""

import json
from pathlib import Path

PORTS = (20000, 20099)
# Takes these ports, and then says nothing on them.
LISTEN = """
import socket, sys
taken = [socket.create_server(("", int(port))) for port in sys.argv[1:]]
print("ready", flush=True)
sys.stdin.read()
"""
# Keeps more connections open to each of these ports than a daemon has seats for.
CONNECT = """
import socket, sys
held = [socket.create_connection(("n1", int(port))) for port in sys.argv[1:] for _ in range(300)]
print("ready", flush=True)
sys.stdin.read()
"""
SCRIPT = """
    await() { until [ -e "$1" ]; do sleep 0.05; done; }
    head -c 3M /dev/urandom | tee "$NVM_STAGING_DIR/private" > direct
    echo written; await go
    srun -N1 --nodelist=n2 sh -c 'cmp direct "$NVM_STAGING_DIR/private"'
"""


def as_neighbour(installation, node, program, ports):
    python = installation.bin / "python"
    command = node.start(python, "-c", program, *ports, user="u2")
    command.wait_for_output("ready")
    return command


def listening_ports(node):
    """Those of u1, from the kernel's table."""
    rows = [line.split() for line in node.run("cat", "/proc/net/tcp").stdout.splitlines()[1:]]
    uid = node.run("id", "-u", "u1").stdout.strip()
    return [int(row[1].split(":")[1], 16) for row in rows if (row[3], row[7]) == ("0A", uid)]


def test_a_neighbour_neither_reads_nor_disturbs_an_area(cluster, installation):
    node = cluster.nodes["n1"]
    cluster.configure(network={"ports": "{}-{}".format(*PORTS)})
    job = cluster.sbatch(SCRIPT, "--nvm-staging-drain-rate=2M", "--nodelist=n1,n2")
    job.wait_for_output("written")
    home = Path(f"/run/nvm-staging/{job.id}.0")
    (ssd,) = (cluster.ssd_dir / path.name for path in node.ssd.glob(f"nvm-staging-{job.id}.*"))
    secret = json.loads(node.path(home / "keeper.json").read_text())["secret"]

    private = [home / "keeper.json", home / "mnt/private", ssd / "manifest.json", ssd / "redis"]
    private += [home / "run" / name for name in ("buffers-0", "redis.sock", "keeper.sock")]
    pids = node.run("pgrep", "--uid=u1", "nvm-stagingd|redis|valkey").stdout.split()
    private += [Path(f"/proc/{pid}/{name}/.") for pid in pids for name in ("fd", "map_files")]
    private += [Path(f"/proc/{pid}/root{home}") for pid in pids]
    assert len(pids) >= 5
    node.run("ls", *private[:7], user="u1")
    refused = node.run("ls", *private, user="u2", check=False)
    assert (refused.stdout, refused.stderr.count("Permission denied")) == ("", len(private))
    public = node.run("sh", "-c", f"ps -efww; scontrol -d show job {job.id}", user="u2").stdout
    assert secret not in public
    assert "secret" not in public

    ports = listening_ports(node)
    assert len(ports) == 2, "the manager and the benefactor listen, and Redis does not"
    crowd = as_neighbour(installation, node, CONNECT, ports)
    (cluster.pfs / "go").touch()
    job.succeed()
    crowd.kill()
    assert (cluster.pfs / "private").read_bytes() == (cluster.pfs / "direct").read_bytes()


def test_a_neighbour_cannot_tell_which_ports_to_take_first(cluster, installation):
    cluster.configure(network={"ports": "{}-{}".format(*PORTS)})
    # A quarter of the range: all 16 of the manager's are there less than once in 10^9 times.
    taken = range(PORTS[0], PORTS[0] + 25)
    squatter = as_neighbour(installation, cluster.nodes["n1"], LISTEN, taken)
    script = "srun sh -c 'hostname > \"$NVM_STAGING_DIR/$(hostname)\"'"
    cluster.sbatch(script, "--nvm-staging", "--nodelist=n1,n2").succeed()
    squatter.kill()
    assert (cluster.pfs / "n2").read_text() == "n2\n"


def test_a_job_that_is_refused_its_memory_cannot_take_it(cluster):
    cluster.configure(limits={"per_node": {"memory": "64M"}})
    flags = ["--nvm-staging-on-failure=bypass", "--nodelist=n1,n2"]
    first = cluster.sbatch("echo started; until [ -e end ]; do sleep 0.05; done", *flags)
    first.wait_for_output("started")
    fill = 'head -c 17M /dev/zero > "/run/nvm-staging/$SLURM_JOB_ID/more"'
    assert "No space left" in cluster.sbatch(fill, *flags, user="u2").wait().output
    (cluster.pfs / "end").touch()
    first.succeed()
