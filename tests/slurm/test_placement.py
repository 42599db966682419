"""Which nodes contribute, and over which network."""

import json

import pytest

SIZE = 8 << 20
WRITE = f"""srun sh -c 'yes $(hostname) | head -c {SIZE} > "$NVM_STAGING_DIR/$(hostname)"'"""


def benefactors(cluster, *flags):
    """Every node writes a file. Returns the kind of each node that contributed."""
    cluster.sbatch(WRITE, "-N3", "--nvm-staging-summary=s.json", *flags).succeed()
    for name in cluster.nodes:
        assert (cluster.pfs / name).read_bytes() == (f"{name}\n".encode() * SIZE)[:SIZE]
    listed = json.loads((cluster.pfs / "s.json").read_text())["benefactors"]
    assert sum(each["received_bytes"] for each in listed) >= 3 * SIZE
    return {each["node"]: each["kind"] for each in listed}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("all", {"n1": "s", "n2": "m", "n3": "ms"}),
        ("1", {"n3": "ms"}),
        ("50%", {"n2": "m", "n3": "ms"}),
        ("n[1-2]", {"n1": "s", "n2": "m"}),
    ],
)
def test_selected_nodes_of_three_classes(cluster, nodes, expected):
    cluster.configure(node_classes={"n1": {"memory": 0}, "n2": {"ssd_dir": []}})
    assert benefactors(cluster, f"--nvm-staging-nodes={nodes}") == expected


@pytest.mark.parametrize(
    ("network", "used", "spared"),
    [
        (None, "eth0", "eth1"),
        ("eth1", "eth1", "eth0"),
        ({"subnet": "10.78.0.0/24", "ports": "31000-31099"}, "eth1", "eth0"),
    ],
    ids=["default", "interface", "subnet"],
)
def test_data_takes_the_chosen_network(cluster, network, used, spared):
    cluster.configure(network=network)
    node = cluster.nodes["n2"]
    before = {interface: node.received_bytes(interface) for interface in (used, spared)}
    assert benefactors(cluster, "--nvm-staging-nodes=n2") == {"n2": "ms"}
    assert node.received_bytes(used) - before[used] >= 2 * SIZE
    assert node.received_bytes(spared) - before[spared] < SIZE / 4


def test_a_network_that_the_nodes_lack(cluster):
    cluster.configure(network="ib0")
    job = cluster.sbatch("true", "--nvm-staging", "-N2").wait()
    assert job.exit_code == "75:0"
    assert "no address on ib0" in job.output
