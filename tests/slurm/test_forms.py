"""The ways to ask for staging, and not to."""

import json

import pytest

WRITE = 'stat -f -c %T "$NVM_STAGING_DIR" > "$NVM_STAGING_DIR/$(hostname)"'


def assert_staged_on_all_nodes(cluster, directory=""):
    for name in cluster.nodes:
        assert (cluster.pfs / directory / name).read_text().startswith("fuse")


def test_an_afterok_job_reads_the_files(cluster):
    script = """
        cd "$NVM_STAGING_DIR"
        srun sh -c 'head -c 8M /dev/urandom > $(hostname)'
        sha256sum n1 n2 n3 > sums
    """
    writer = cluster.sbatch(script, "--nvm-staging-drain-rate=8M", "-N3")
    reader = cluster.sbatch("sha256sum -c sums", f"--dependency=afterok:{writer.id}")
    assert reader.succeed().output == "n1: OK\nn2: OK\nn3: OK\n"
    assert "24M written" in writer.succeed().output


def test_directives_with_the_command_line_last(cluster):
    (cluster.pfs / "out").mkdir()
    (cluster.pfs / "out").chmod(0o777)
    cluster.configure(policies={"dram": {"ssd": 0}})
    script = f"""
        #SBATCH --nvm-staging=dram --nodes=3
        #SBATCH --nvm-staging-dir=out --nvm-staging-memory=6M
        #SBATCH --nvm-staging-summary=%j.json
        srun sh -c '{WRITE}'
        nvm-staging status --json > status
    """
    job = cluster.sbatch(script, "--nvm-staging-memory=9M").succeed()
    assert_staged_on_all_nodes(cluster, "out")
    status = json.loads((cluster.pfs / "status").read_text())
    assert [each["memory_bytes"] for each in status["benefactors"]] == [9 << 20] * 3
    summary = json.loads((cluster.pfs / f"{job.id}.json").read_text())
    assert [each["kind"] for each in summary["benefactors"]] == ["m"] * 3


@pytest.mark.parametrize(
    "launcher",
    [
        "srun --nvm-staging -N3",
        "salloc --nvm-staging -N3 srun",
        "salloc --nvm-staging-memory=6M -N3 srun --nvm-staging-memory=6M",
        "salloc -N3 nvm-staging run --memory=6M -- srun",
    ],
)
def test_interactive_jobs(cluster, launcher):
    cluster.run(*launcher.split(), "sh", "-c", WRITE)
    cluster.assert_idle()
    assert_staged_on_all_nodes(cluster)


def test_run_covers_all_nodes_of_a_plain_job(cluster):
    options = f"--config {cluster.site_file} --summary s.json"
    cluster.sbatch(f"nvm-staging run {options} -- srun sh -c '{WRITE}'; cat n3", "-N3").succeed()
    assert_staged_on_all_nodes(cluster)
    summary = json.loads((cluster.pfs / "s.json").read_text())
    assert [(b["node"], b["kind"]) for b in summary["benefactors"]] == [
        (name, "ms") for name in cluster.nodes
    ]


def test_export_none(cluster):
    cluster.sbatch(f"srun /bin/sh -c '{WRITE}'", "--nvm-staging", "--export=NONE", "-N3").succeed()
    assert_staged_on_all_nodes(cluster)


def test_a_site_needs_no_settings(cluster):
    cluster.site_file.write_text("")
    cluster.sbatch(WRITE, "--nvm-staging", "--nodelist=n2").succeed()
    assert (cluster.pfs / "n2").read_text().startswith("fuse")


def test_a_job_without_the_flag_is_untouched(cluster):
    script = """
        env | grep -i nvm_staging || echo "clean, under $(ps -o comm= $PPID)"
        srun sh -c 'echo started; until [ -e end ]; do sleep 0.1; done'
    """
    job = cluster.sbatch(script, "-N3")
    job.wait_for_output("started\n" * 3)
    assert [
        found for found in cluster.leftovers() if "nvm-staging" in found and "job.sh" not in found
    ] == []
    (cluster.pfs / "end").touch()
    assert job.succeed().output == "clean, under slurmstepd\n" + "started\n" * 3


def test_a_job_submitted_by_a_staged_one_is_not_staged(cluster):
    script = """sbatch --output=inner --wrap='echo "${NVM_STAGING_DIR:-plain}"'"""
    cluster.sbatch(script, "--nvm-staging").succeed()
    cluster.assert_idle()
    assert (cluster.pfs / "inner").read_text() == "plain\n"


def test_status_from_the_login_node(cluster):
    script = 'echo data > "$NVM_STAGING_DIR/f"; echo written; until [ -e end ]; do sleep 0.1; done'
    job = cluster.sbatch(script, "--nvm-staging", "-N2")
    job.wait_for_output("written")
    status = json.loads(cluster.run("nvm-staging", "status", job.id, "--json").stdout)
    assert (status["area"], status["written_bytes"]) == (f"{job.id}.0", 5)
    assert cluster.run("nvm-staging", "status", job.id, user="u2", check=False).returncode == 1
    (cluster.pfs / "end").touch()
    job.succeed()
