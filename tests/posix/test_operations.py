"""What programs do to files works on one node, shows on another, and arrives on the PFS."""

import errno
import mmap
import os
import random
import shutil
import stat
import subprocess

import pytest

MIB, GIB = 1 << 20, 1 << 30


def everywhere(place):
    """The other nodes before the drain, and then all of them and the PFS."""
    yield from place.views[1:]
    yield place.drained()
    yield from place.views


def test_symbolic_links(place):
    (place.a / "d").mkdir()
    targets = {"to d": "d", "dangling": "d/later", "loop": "loop", "long": "x/" * 1500}
    for name, target in targets.items():
        os.symlink(target, place.a / name)
    (place.b / "dangling").write_text("through")
    os.utime(place.a / "loop", (1, 2), follow_symlinks=False)
    for top in everywhere(place):
        assert {name: os.readlink(top / name) for name in targets} == targets
        assert (top / "to d/later").read_text() == "through"
        assert (top / "loop").lstat().st_mtime == 2


def test_hard_links_stay_one_file(place):
    (place.pfs / "old").write_text("before")
    os.link(place.pfs / "old", place.pfs / "twin")
    (place.a / "old").write_text("rewritten")
    os.link(place.b / "twin", place.b / "third")
    with (place.c / "third").open("a") as file:
        file.write(" and more")
    (place.a / "old").unlink()
    for top in everywhere(place):
        assert (top / "twin").read_text() == "rewritten and more"
        assert (top / "twin").samefile(top / "third")
        assert (top / "third").stat().st_nlink == 2


def test_modes_and_times(place):
    (place.a / "d").mkdir(0o750)
    (place.a / "d/f").write_text("x")
    times = {"d/f": (-5_000_000_123, 1_234_567_890_123_456_789), "d": (7, 2**32 * 10**9 + 1)}
    modes = {"d/f": 0o4511, "d": 0o3750}
    for name, both in times.items():
        (place.b / name).chmod(modes[name])
        os.utime(place.b / name, ns=both)
    for top in everywhere(place):
        for name, both in times.items():
            info = (top / name).stat()
            assert (info.st_atime_ns, info.st_mtime_ns) == both
            assert stat.S_IMODE(info.st_mode) == modes[name]


def test_sparse_files_past_4_gib(place):
    pieces = {0: b"start", 4 * GIB - 2: b"across", 9 * GIB: b"far"}
    for view, (offset, data) in zip(place.views, pieces.items(), strict=True):
        with open(os.open(view / "f", os.O_WRONLY | os.O_CREAT), "wb") as file:
            os.pwrite(file.fileno(), data, offset)
    os.truncate(place.a / "f", 10 * GIB)
    for top in everywhere(place):
        with (top / "f").open("rb") as file:
            assert file.seek(0, os.SEEK_END) == 10 * GIB
            for offset, data in pieces.items():
                assert os.pread(file.fileno(), 9, offset) == data.ljust(9, b"\0")
    assert (place.pfs / "f").stat().st_blocks * 512 < 8 * MIB


@pytest.mark.parametrize("mode", ["r+b", "ab"])
def test_fallocate_only_ever_lengthens(place, mode):
    (place.pfs / "f").write_bytes(b"kept")
    with (place.a / "f").open(mode) as file:
        os.posix_fallocate(file.fileno(), 0, 2)
        assert os.fstat(file.fileno()).st_size == 4
        os.posix_fallocate(file.fileno(), 100, 900)
    punched = subprocess.run(["fallocate", "-p", "-l2", place.a / "f"], check=False)
    assert punched.returncode != 0
    for top in everywhere(place):
        assert (top / "f").read_bytes() == b"kept".ljust(1000, b"\0")


def test_a_file_that_another_node_unlinks_stays_usable(place):
    (place.pfs / "f").write_bytes(b"on the PFS")
    with (place.a / "f").open("r+b", buffering=0) as file:
        (place.b / "f").unlink()
        (place.b / "f").write_bytes(b"successor")
        place.drained()
        file.write(b"ON")
        os.fsync(file.fileno())
        assert os.pread(file.fileno(), 99, 0) == b"ON the PFS"
        assert os.fstat(file.fileno()).st_nlink == 0
    for top in everywhere(place):
        assert [path.read_bytes() for path in top.iterdir()] == [b"successor"]


def test_a_renamed_directory_takes_its_open_files_along(place):
    (place.pfs / "d/sub").mkdir(parents=True)
    (place.pfs / "d/sub/old").write_text("old")
    with (place.a / "d/sub/new").open("w") as file:
        (place.b / "d").rename(place.b / "e")
        with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
            (place.c / "e").rename(place.c / "e/sub/e")
        file.write("new")
    for top in everywhere(place):
        assert os.listdir(top) == ["e"]
        assert [(top / "e/sub" / name).read_text() for name in ("old", "new")] == ["old", "new"]


def test_odd_names(place):
    names = [b" ", b"-rf *", b"a\nb\\", b"\xff\xfe", b"x" * 255, b"...", b"{tag}", b"a", b"A"]
    for name in map(os.fsdecode, names):
        (place.a / name).mkdir()
        (place.a / name / name).write_bytes(os.fsencode(name))
    with pytest.raises(OSError, match=os.strerror(errno.ENAMETOOLONG)):
        (place.a / ("x" * 256)).touch()
    for top in everywhere(place):
        assert sorted((path / path.name).read_bytes() for path in top.iterdir()) == sorted(names)


def test_a_shared_mapping_agrees_with_reads_and_writes(place):
    (place.a / "f").write_bytes(bytes(MIB))
    with (place.a / "f").open("r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:6] = b"mapped"
        assert os.pread(file.fileno(), 6, 0) == b"mapped"
        mapped[6:7] = b","
        with open(os.open(place.a / "f", os.O_WRONLY), "wb") as writer:
            os.pwrite(writer.fileno(), b"written", 7)
        assert mapped[:14] == b"mapped,written"
        mapped.flush()
        assert (place.b / "f").read_bytes()[:14] == b"mapped,written"
        file.close()
        mapped[-4:] = b"last"
    for top in everywhere(place):
        assert (top / "f").read_bytes() == b"mapped,written".ljust(MIB - 4, b"\0") + b"last"


def test_only_an_old_kernel_refuses_to_map_an_appending_descriptor(place, request):
    (place.pfs / "f").write_bytes(bytes(MIB))
    with (place.b / "f").open("ab+") as file:
        try:
            with mmap.mmap(file.fileno(), 0) as mapped:
                mapped[:6] = b"mapped"
                mapped.flush()
            refusal = None
        except OSError as error:
            refusal = error.errno
    is_old = tuple(map(int, os.uname().release.split(".")[:2])) < (6, 6)
    cached = is_old or request.node.callspec.params["nodes"] == "cached"
    assert refusal == (errno.ENODEV if cached else None)
    assert (place.drained() / "f").read_bytes() == (b"" if cached else b"mapped").ljust(MIB, b"\0")


def test_a_child_that_inherits_a_descriptor_does_not_publish_half_a_file(place):
    (place.pfs / "f").write_text("old")
    script = """f = open('f', 'w+b', buffering=0); f.write(b'half')
if not os.fork(): os._exit(0)
os.wait(); open('other', 'w').close(); os.kill(os.getpid(), signal.SIGKILL)"""
    place.python(2, script).finish()
    assert (place.drained() / "f").read_text() == "old"


def test_executables_run_and_can_be_replaced(place):
    for program, code in [("/bin/true", 0), ("/bin/false", 1)]:
        shutil.copy(program, place.a / "new")
        (place.a / "new").rename(place.a / "program")
        for top in everywhere(place):
            assert subprocess.run([top / "program"], check=False).returncode == code
    (place.a / "program").chmod(0o644)
    with pytest.raises(PermissionError):
        subprocess.run([place.b / "program"], check=False)


def test_appends_from_all_nodes_stay_whole(place):
    script = """fd = os.open('f', os.O_RDWR | os.O_APPEND)
for n in range(100):
    os.write(fd, f'{sys.argv[1]} {n} '.encode() * 500 + b'\\n')
    open(sys.argv[1], 'w').close()
    os.fsync(fd)"""
    # While it is open like this, appends are staged.
    with (place.a / "f").open("w"):
        for writer in [place.python(node, script, node) for node in range(3)]:
            writer.finish(check=True)
    expected = sorted(f"{node} {n} " * 500 for node in range(3) for n in range(100))
    for top in everywhere(place):
        assert sorted((top / "f").read_text().splitlines()) == expected


def test_o_direct(place):
    data = random.Random(0).randbytes(2 * MIB)
    with mmap.mmap(-1, len(data)) as aligned:
        aligned[:] = data
        with open(os.open(place.a / "f", os.O_RDWR | os.O_CREAT | os.O_DIRECT), "wb", 0) as file:
            assert file.write(aligned) == len(data)
        for top in place.views:
            aligned[:] = bytes(len(data))
            with open(os.open(top / "f", os.O_RDONLY | os.O_DIRECT), "rb", 0) as file:
                assert file.readinto(aligned) == len(data)
            assert aligned[:] == data
    assert (place.drained() / "f").read_bytes() == data


def test_statfs_reports_the_pfs(place):
    staged, pfs = os.statvfs(place.c), os.statvfs(place.pfs)
    assert staged.f_blocks * staged.f_frsize == pfs.f_blocks * pfs.f_frsize
    assert (staged.f_bavail > 0, staged.f_namemax) == (True, 255)


def test_a_directory_that_another_node_has_moved_can_be_moved_again(place):
    (place.a / "work/step").mkdir(parents=True)
    (place.a / "done").mkdir()
    assert (place.b / "work/step").is_dir()
    (place.a / "work/step").rename(place.a / "step")
    place.python(1, "os.rename('step', 'done/step')").finish(check=True)
    assert (place.drained() / "done/step").is_dir()
