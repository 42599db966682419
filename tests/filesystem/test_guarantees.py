"""Files reach the PFS whole and in order, and what others do there is respected."""

import json
import os
import random
import struct
import subprocess
import sys

import pytest

from harness.waiting import wait_until

MIB = 1 << 20


def test_a_rewritten_file_is_never_seen_half_written(staging):
    versions = [bytes([number]) * (5 * MIB) for number in range(6)]
    (staging.pfs / "c").write_bytes(versions[0])
    with staging.open(memory="12M", ssd="16M", drain_rate="20M") as area:
        writer = (
            "import sys\nfor n in range(1, 6): open(sys.argv[1], 'wb').write(bytes([n]) * 5242880)"
        )
        process = subprocess.Popen([sys.executable, "-c", writer, area.dir / "c"])
        seen = []
        while not seen or seen[-1] < 5:
            seen.append(versions.index((area.pfs / "c").read_bytes()))
        assert process.wait() == 0
    assert seen == sorted(seen)


def test_a_marker_never_precedes_its_checkpoint_and_the_last_one_is_never_removed_early(staging):
    script = """cd "$NVM_STAGING_DIR"
        for n in 1 2 3 4 5 6; do
            mkdir tmp; head -c 2M /dev/zero > tmp/a; head -c 1M /dev/zero > tmp/b; mv tmp step$n
            echo step$n > LATEST.new; mv LATEST.new LATEST; rm -rf step$((n - 1))
        done"""
    job = staging.start_run("bash", "-ec", script, drain_rate="10M")
    marker, checked = staging.pfs / "LATEST", set()
    while job.running:
        if marker.exists():
            step = marker.read_text().strip()
            try:
                sizes = [(staging.pfs / step / name).stat().st_size for name in "ab"]
            except FileNotFoundError:
                sizes = None
            assert sizes == [2 * MIB, MIB] or marker.read_text().strip() != step
            checked.add(step)
    job.finish(check=True)
    assert len(checked) > 1
    assert sorted(os.listdir(staging.pfs)) == ["LATEST", "step6"]


@pytest.mark.parametrize(
    "writer",
    [
        "python3 -c \"import os; os.write(os.open('$f', 0o1101), b'half'); os.abort()\"",
        "sh -c 'printf half; kill -9 $$' > $f",
    ],
    ids=["opens it", "is redirected"],
)
def test_a_killed_writer_replaces_nothing(staging, writer):
    (staging.pfs / "old").write_text("good")
    summary = staging.root / "home/summary.json"
    staging.run(
        f"""ulimit -c 0; cd "$NVM_STAGING_DIR"
        for f in old new; do {writer} || true; done; echo x > later""",
        summary=summary,
    )
    found = {path.name: path.read_text() for path in staging.pfs.iterdir()}
    assert found == {"old": "good", "old.partial": "half", "new": "half", "later": "x\n"}
    assert sorted(json.loads(summary.read_text())["partial_files"]) == ["new", "old.partial"]


def test_a_file_written_again_after_a_kill_is_published(staging):
    (staging.pfs / "c").write_text("good")
    staging.run("""cd "$NVM_STAGING_DIR"; sh -c 'echo half; kill -9 $$' > c || echo new > c""")
    assert {path.name: path.read_text() for path in staging.pfs.iterdir()} == {"c": "new\n"}


def test_a_writer_that_execs_is_not_taken_for_killed(staging):
    program = "import os; os.write(os.open('f', 0o101), b'whole'); os.execlp('true', 'true')"
    staging.run(f'cd "$NVM_STAGING_DIR"; python3 -c "{program}"')
    assert os.listdir(staging.pfs) == ["f"]


def test_an_open_file_appears_only_when_flushed(area):
    with open(area.dir / "f", "wb", buffering=0) as file:
        file.write(b"early")
        subprocess.run(["true"], close_fds=False, check=True)
        (area.dir / "other").write_text("x")
        wait_until((area.pfs / "other").exists, "the later file to drain")
        assert not (area.pfs / "f").exists()
        area.flush("f")
        assert (area.pfs / "f").read_bytes() == b"early"


def test_a_small_change_is_made_in_place_and_keeps_the_rest(staging):
    (staging.pfs / "f").write_bytes(b"a" * 300)
    inode = (staging.pfs / "f").stat().st_ino
    with staging.open() as area, open(area.dir / "f", "r+b") as file:
        file.write(b"b" * 100)
    assert (staging.pfs / "f").read_bytes() == b"b" * 100 + b"a" * 200
    assert (staging.pfs / "f").stat().st_ino == inode


def test_two_jobs_append_to_one_log(staging):
    script = 'for n in $(seq 100); do echo $0 $n >> "$NVM_STAGING_DIR/log"; done'
    for job in [staging.start_run("bash", "-ec", script, name) for name in "AB"]:
        job.finish(check=True)
    expected = [f"{name} {n}" for name in "AB" for n in range(1, 101)]
    assert sorted((staging.pfs / "log").read_text().splitlines()) == sorted(expected)


def test_changes_from_outside_are_seen(area):
    assert not (area.dir / "f").exists()
    for content in ("one", "three", "2"):
        (area.pfs / "new").write_text(content)
        (area.pfs / "new").rename(area.pfs / "f")
        assert (area.dir / "f").read_text() == content
    (area.pfs / "f").unlink()
    assert os.listdir(area.dir) == []


def test_a_directory_removed_from_outside_is_made_again_for_the_data(staging):
    (staging.pfs / "out").mkdir()
    with staging.open() as area, open(area.dir / "out/f", "w") as file:
        (area.pfs / "out").rmdir()
        file.write("saved")
    assert (staging.pfs / "out/f").read_text() == "saved"


def test_an_unlinked_file_stays_readable_while_it_is_open(staging):
    content = random.Random(0).randbytes(2 * MIB)
    (staging.pfs / "f").write_bytes(content)
    with staging.open() as area, open(area.dir / "f", "rb") as file:
        (area.dir / "f").unlink()
        area.flush()
        assert not (area.pfs / "f").exists()
        assert file.read() == content
    assert os.listdir(staging.pfs) == []


def test_odd_names_modes_and_times_arrive(staging):
    names = [b"-rf *", b"line\nbreak", b"\xff\xfe", b"x" * 255, "größe".encode()]
    with staging.open() as area:
        for name in names:
            path = area.dir / os.fsdecode(name)
            path.write_bytes(name)
            path.chmod(0o440)
            os.utime(path, (1_000_000, 2_000_000))
    for name in names:
        path = staging.pfs / os.fsdecode(name)
        assert (path.stat().st_mode & 0o777, path.stat().st_mtime) == (0o440, 2_000_000)
        assert path.read_bytes() == name


def test_what_the_pfs_would_refuse_is_refused_at_once(staging):
    (staging.pfs / "roots").mkdir(mode=0o755)
    (staging.pfs / "roots/secret").touch(mode=0o600)
    staging.user = "nobody"
    result = staging.run(
        """cd "$NVM_STAGING_DIR"; mkdir -m 555 own
        for try in 'touch roots/f' 'cat roots/secret' 'rm -f roots/secret' 'touch own/f'; do
            $try 2>&1 || true
        done
        chmod 777 roots 2>&1 || true
        (umask 222; exec 3> readonly; echo one >&3; ln readonly twin; echo two >&3)"""
    )
    causes = [line.rsplit(": ", 1)[-1] for line in result.stdout.splitlines()]
    assert causes == ["Permission denied"] * 4 + ["Operation not permitted"]
    assert (staging.pfs / "twin").read_text() == "one\ntwo\n"
    assert (staging.pfs / "twin").stat().st_mode & 0o777 == 0o444


def test_a_link_that_the_pfs_would_refuse_is_refused_at_once(staging):
    (staging.pfs / "roots").touch(mode=0o644)
    staging.user = "nobody"
    result = staging.run('cd "$NVM_STAGING_DIR"; ln roots mine', check=False)
    assert (result.returncode, "Operation not permitted" in result.stderr) == (1, True)


def test_a_size_that_the_pfs_cannot_hold_is_refused_at_once(area, staging):
    def outcomes(top):
        for size in (1 << 41, 1 << 47, 1 << 62):
            with open(top / "huge", "wb", buffering=0) as file:
                for grow in (file.truncate, lambda end: os.pwrite(file.fileno(), b"x", end - 1)):
                    try:
                        yield bool(grow(size))
                    except OSError as error:
                        yield error.errno
        (top / "huge").unlink()

    assert list(outcomes(area.dir)) == list(outcomes(staging.root))
    area.flush()


def test_a_redirection_does_not_empty_the_old_file_when_the_job_does_something_else(staging):
    (staging.pfs / "c").write_text("good")
    staging.run("""cd "$NVM_STAGING_DIR"
        sh -c 'mkdir before; printf half; mkdir after; kill -9 $$' > c || true""")
    assert [(staging.pfs / name).read_text() for name in ("c", "c.partial")] == ["good", "half"]


def test_a_sync_vouches_for_a_killed_writers_file(area):
    (area.pfs / "c").write_text("old")
    area.shell("sh -c 'printf half; kill -9 $$' > c || true")
    assert "writer was killed" in area.shell("nvm-staging flush c", check=False).stderr
    area.shell("sync c; nvm-staging flush c")
    assert (area.pfs / "c").read_text() == "half"


def test_logs_stay_right_behind_a_backlog(staging):
    (staging.pfs / "shared").write_text("first\n")
    staging.run(
        f"""cd "$NVM_STAGING_DIR"; exec 3>> log; echo one >&3; head -c 6M /dev/zero > backlog
        mv log log.1; echo two two >&3; exec 3>&-; sleep 0.2; echo three >> log.1
        touch shared; echo other job >> {staging.pfs}/shared; echo mine >> shared""",
        drain_rate="3M",
    )
    assert (staging.pfs / "log.1").read_text() == "one\ntwo two\nthree\n"
    assert (staging.pfs / "shared").read_text() == "first\nother job\nmine\n"


def test_a_file_inherits_its_directorys_acl(staging):
    nobody = 2**32 - 1
    owner, named, group, mask, others = 1, 2, 4, 16, 32
    entries = [(owner, 6, nobody), (named, 4, 4242), (group, 4, nobody), (mask, 4, nobody)]
    entries.append((others, 0, nobody))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    with staging.open() as area:
        (area.dir / "shared").mkdir()
        wait_until((area.pfs / "shared").exists, "the directory to drain")
        os.setxattr(area.pfs / "shared", "system.posix_acl_default", acl)
        (area.dir / "shared/file").write_text("for 4242 too")
    inherited = os.getxattr(staging.pfs / "shared/file", "system.posix_acl_access")
    assert (named, 4, 4242) in struct.iter_unpack("<HHI", inherited[4:])
