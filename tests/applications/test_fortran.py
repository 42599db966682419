"""gfortran's sequential, direct and stream files, appended to and rewound on another node."""

import filecmp

import pytest

from harness.directories import shared_directory

FILES = ["direct", "log", "rewound", "sequential", "stream"]


@pytest.mark.parametrize("intercept", ["on", "off"])
def test_the_files_are_those_of_a_run_without_staging(cluster, build, intercept):
    records = build("gfortran", "records.f90")
    plain, staged, older = (shared_directory(cluster.pfs / name) for name in ("p", "s", "o"))
    for stage in ("begin", "revise"):
        cluster.run(records, stage, cwd=plain)
    cluster.run(records, "begin", cwd=older)

    cluster.sbatch(
        f"""
        on() {{ srun --nodes=1 --nodelist=$1 env -C "$NVM_STAGING_DIR/$2" {records} $3; }}
        on n1 s begin; on n2 s revise; on n3 s check
        on n3 o revise; on n1 o check
        """,
        *("--nodes=3", f"--nvm-staging-intercept={intercept}"),
    ).succeed()

    for directory in (staged, older):
        assert sorted(file.name for file in directory.iterdir()) == FILES
        assert filecmp.cmpfiles(plain, directory, FILES, shallow=False)[0] == FILES
        cluster.run(records, "check", cwd=directory)
