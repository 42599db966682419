"""Kept data that cannot or need not go to its directory."""

import json
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

from harness.held_drain import drain_held, gate_shut
from harness.waiting import wait_until

DATA = random.Random(1).randbytes(3 << 20)


def tree(top):
    paths = (path for path in top.rglob("*") if not path.is_dir())
    return {str(path.relative_to(top)): path.read_bytes() for path in paths}


def crash_after(staging, script, **settings):
    (staging.root / "data").write_bytes(DATA)
    area = staging.open(**settings)
    area.shell("mkdir tmp; echo drained > tmp/early")
    area.flush()
    with gate_shut(staging.pfs) as await_drain:
        area.shell("printf S 1<> gate")
        await_drain()
        area.shell(f"DATA={staging.root}/data\n{script}")
        (keeper,) = area.daemons("keeper")
        keeper.kill()
        wait_until(lambda: not area.daemons(), "the daemons to die")
    assert area.close(check=False).returncode == 74


def kept_area(staging):
    (manifest,) = staging.ssd.glob("*/manifest.json")
    return json.loads(manifest.read_text())["area"]


def recover(staging, *words):
    return staging.cli("recover", kept_area(staging), "--ssd-dir", staging.ssd, *words)


def test_files_arrive_as_the_job_last_saw_them(staging):
    (staging.pfs / "patched").write_bytes(DATA)
    (staging.pfs / "untouched").write_bytes(b"old")
    crash_after(
        staging,
        """cp $DATA tmp/late; mv tmp step1; ln -s step1/early link; echo gone > gone; rm gone
        printf abc | dd of=patched bs=1 seek=5 conv=notrunc; truncate -s 5M sparse
        echo whole > killed; chmod 640 killed
        python -c 'import os; os.write(os.open("killed", os.O_WRONLY | os.O_TRUNC), b"half")
os.kill(os.getpid(), 9)' || true""",
    )
    before, target = tree(staging.pfs), staging.root / "new/place"
    refused = recover(staging, "--to", staging.root)
    assert (refused.returncode, "new or empty" in refused.stderr) == (2, True)
    assert f"is recovered to {target}" in recover(staging, "--to", target).stderr
    assert tree(target) == {
        "gate": b"Shut",
        "step1/early": b"drained\n",
        "step1/late": DATA,
        "link": b"drained\n",
        "patched": DATA[:5] + b"abc" + DATA[8:],
        "sparse": bytes(5 << 20),
        "killed": b"whole\n",
        "killed.partial": b"half",
    }
    assert (target / "killed").stat().st_mode & 0o777 == 0o640
    assert tree(staging.pfs) == {k: v for k, v in before.items() if not k.startswith(".nvm")}
    assert staging.leftovers() == []


def test_a_read_only_directory_does_not_stop_it(staging):
    crash_after(staging, "cp $DATA whole")
    subprocess.run(["mount", "--bind", "-o", "ro", staging.pfs, staging.pfs], check=True)
    result = recover(staging, "--to", staging.root / "new")
    assert result.returncode == 0, result.stderr
    assert tree(staging.root / "new") == {"gate": b"Shut", "whole": DATA}


def test_what_needs_a_directory_that_is_gone_is_named(staging):
    crash_after(staging, "cp $DATA whole")
    gone, staging.pfs = staging.pfs, staging.root
    shutil.rmtree(gone)
    result = recover(staging, "--to", staging.root / "new")
    assert result.returncode == 74
    assert f"not in {staging.root}/new: gate\n" in result.stderr
    assert tree(staging.root / "new") == {"whole": DATA}
    assert "is discarded" in recover(staging, "--discard").stderr
    assert staging.leftovers() == []


def test_a_damaged_file_is_named_and_stops_the_journal(staging):
    (staging.pfs / "checkpoint").write_text("previous")
    summary = staging.root / "summary.json"
    area = staging.open(benefactors="s:64M", summary=summary)
    with drain_held(area) as await_drain:
        await_drain()
        (area.dir / "checkpoint").write_bytes(DATA)
        (area.dir / "LATEST").write_text("new")
        segment = sorted(staging.ssd.glob("*/segments-0/*.seg"))[1]
        wait_until(lambda: segment.read_bytes().startswith(b"nvmseg"), "its checksums")
        with segment.open("r+b") as file:
            file.seek(8192)
            file.write(b"flipped")
    result = area.close(check=False)
    assert result.returncode == 74
    assert "not on the PFS: LATEST, checkpoint\n" in result.stderr
    reported = json.loads(summary.read_text())
    assert reported["missing_files"] == ["LATEST", "checkpoint"]
    assert reported["lost_files"] == ["checkpoint"]
    assert "absent node: checkpoint\n" in recover(staging).stderr
    assert "is waiting" in staging.run("true").stderr
    assert tree(staging.pfs)["checkpoint"] == b"previous"


def test_root_removes_a_users_data_once_it_has_a_date_that_has_passed(staging):
    staging.user = "nobody"
    staging.pfs.chmod(0o1777)
    crash_after(staging, "cp $DATA f")
    shadows = staging.pfs / f".nvm-staging-{kept_area(staging)}-0123abcd"
    staging.start("sh", "-c", f"mkdir {shadows}; touch {shadows}/shadow-9").finish(check=True)

    def expire(*words):
        command = ["leftovers", kept_area(staging), "--json", "--ssd-dir", staging.ssd, "--expire"]
        staging.user = None
        (listed,) = json.loads(staging.cli(*command, *words, check=True).stdout)
        return listed

    assert expire()["expires"] is None
    assert "with its unit" in staging.cli("leftovers", "1", "--expire", "--after=14").stderr
    listed = expire("--after=1s")
    assert (listed["user"], listed["removed"]) == ("nobody", False)
    wait_until(lambda: expire()["removed"], "the data to expire")
    assert time.time() >= listed["expires"]
    assert tree(staging.pfs) == {"gate": b"shut", "tmp/early": b"drained\n"}
    assert staging.leftovers() == []


def test_an_entry_that_the_pfs_refuses_for_good_is_named(staging):
    area = staging.open()
    with drain_held(area) as await_drain:
        await_drain()
        area.shell("echo data > taken; echo new > LATEST")
        (staging.pfs / "taken/by another job").mkdir(parents=True)
    result = area.close(check=False)
    assert result.returncode == 74
    assert "not on the PFS: LATEST, taken\n" in result.stderr
    assert f"{staging.pfs}/taken: Is a directory" in result.stderr
    assert recover(staging, "--to", staging.root / "new").returncode == 0
    assert tree(staging.root / "new") == {"taken": b"data\n", "LATEST": b"new\n"}
    assert tree(staging.pfs) == {"gate": b"Shut"}


def test_a_later_jobs_link_and_directory_are_left_alone(staging):
    (staging.pfs / "own").symlink_to("old")
    crash_after(staging, "ln -s step1 latest; mkdir new; echo a > new/f; mv new step1; rm own")
    (staging.pfs / "step1").mkdir()
    (staging.pfs / "step1/f").write_text("b")
    (staging.pfs / "latest").symlink_to("step2")

    # A manifest that others could have written is not believed.
    (manifest,) = staging.ssd.glob("*/manifest.json")
    copies = [manifest, Path(json.loads(manifest.read_text())["run_dir"]) / manifest.name]
    for mode, count in [(0o620, 0), (0o600, 1)]:
        for copy in copies:
            copy.chmod(mode)
        listed = staging.cli("leftovers", kept_area(staging), "--json", "--ssd-dir", staging.ssd)
        assert len(json.loads(listed.stdout)) == count

    assert recover(staging).returncode == 0
    links = {path.name: str(path.readlink()) for path in staging.pfs.iterdir() if path.is_symlink()}
    assert links == {"latest": "step2", "latest.recovered": "step1"}
    assert (staging.pfs / "step1/f").read_text() == "b"
    assert (staging.pfs / "step1.recovered/f").read_text() == "a\n"


def test_a_directory_that_a_later_job_wrote_into_stays_where_it_is(staging):
    (staging.pfs / "ckpt").mkdir()
    crash_after(staging, "mkdir new; echo dead > new/f; mv ckpt ckpt.old; mv new ckpt")
    (staging.pfs / "ckpt/f").write_text("later")
    os.utime(staging.pfs / "ckpt", (time.time() + 3600,) * 2)
    assert "ckpt.recovered" in recover(staging).stderr
    assert (staging.pfs / "ckpt/f").read_text() == "later"
    assert (staging.pfs / "ckpt.recovered/f").read_text() == "dead\n"


def test_staged_appends_are_recovered_beside_a_log_that_has_grown(staging):
    (staging.pfs / "log").write_text("first\n")
    crash_after(staging, "cp $DATA f; cp $DATA g; exec 3<> log; echo ours >> log; exec 3>&-")
    with (staging.pfs / "log").open("a") as log:
        log.write("theirs\n")
    assert recover(staging).returncode == 0
    lines = [line for path in staging.pfs.glob("log*") for line in path.read_text().split()]
    assert sorted(lines) == ["first", "ours", "theirs"]
