"""Seeded random operations give the same results on the mount as on a plain directory."""

import errno
import fcntl
import mmap
import os
import random
import stat

import pytest

from harness.nodes import three_nodes
from harness.waiting import wait_until

KIB = 1024
NAMES = ["a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "f", "f/a", "old", "kept/old"]
NAMES += ["kept/twin", "kept/link"]


def tree(top):
    found = {}
    for parent, directories, files in os.walk(top):
        for name in directories + files:
            path = os.path.join(parent, name)
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode):
                with open(path, "rb") as file:
                    content = (info.st_size, info.st_nlink, hash(file.read()))
            else:
                content = os.readlink(path) if stat.S_ISLNK(info.st_mode) else None
            found[os.path.relpath(path, top)] = (oct(info.st_mode), content)
    return found


def plant(top):
    (top / "kept").mkdir()
    for name in ("old", "kept/old"):
        (top / name).write_bytes(random.Random(name).randbytes(1500 * KIB))
    (top / "f").mkdir()
    (top / "f/a").write_text("one file, two names")
    os.link(top / "f/a", top / "kept/twin")
    os.symlink("old", top / "kept/link")


class Side:
    """One directory, with the descriptors that are open in it."""

    def __init__(self, top):
        self.top = top
        self.open = {}

    def do(self, action, *arguments):
        try:
            return getattr(self, action)(*arguments)
        except OSError as error:
            return errno.errorcode[error.errno]
        except KeyError:
            return "not open"

    def open_file(self, slot, name, flags):
        self.close(slot)
        self.open[slot] = os.open(self.top / name, flags | os.O_RDWR | os.O_NOFOLLOW, 0o644)

    def close(self, slot):
        if slot in self.open:
            os.close(self.open.pop(slot))

    def write(self, slot, data, offset):
        return os.pwrite(self.open[slot], data, offset)

    def read(self, slot, size, offset):
        data = os.pread(self.open[slot], size, offset)
        return len(data), hash(data)

    def truncate(self, slot, size):
        os.ftruncate(self.open[slot], size)

    def allocate(self, slot, size, offset):
        os.posix_fallocate(self.open[slot], offset, size)

    def write_mapped(self, slot, data, offset):
        size = self.size(slot)
        if offset < size and not fcntl.fcntl(self.open[slot], fcntl.F_GETFL) & os.O_APPEND:
            with mmap.mmap(self.open[slot], size) as mapped:
                old = hash(mapped[offset : offset + len(data)])
                mapped[offset : offset + len(data)] = data[: size - offset]
                mapped.flush()
                return old
        return None

    def sync(self, slot):
        os.fsync(self.open[slot])

    def size(self, slot):
        return os.fstat(self.open[slot]).st_size

    def chmod(self, slot, mode):
        os.fchmod(self.open[slot], mode)

    def mkdir(self, name):
        os.mkdir(self.top / name)

    def rmdir(self, name):
        os.rmdir(self.top / name)

    def unlink(self, name):
        os.unlink(self.top / name)

    def rename(self, name, other):
        os.rename(self.top / name, self.top / other)

    def link(self, name, other):
        os.link(self.top / name, self.top / other, follow_symlinks=False)

    def symlink(self, name):
        os.symlink("nowhere", self.top / name)

    def listing(self, name):
        return sorted(os.listdir(self.top / name))


class Spread(Side):
    """One directory through several nodes' mounts. Each slot belongs to a node, and any node
    changes names. When the turn passes, both nodes sync: all that is promised between nodes.
    """

    def __init__(self, mounts, rng):
        super().__init__(mounts[0])
        self.mounts, self.rng = mounts, rng

    def mount_of(self, slot):
        return self.mounts[slot % len(self.mounts)]

    def rename(self, name, other):
        """As the library does, which this process lacks: see `rename` in docs/semantics.md."""
        try:
            super().rename(name, other)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            for each in (name, other):
                os.path.lexists(self.top / each)
            super().rename(name, other)

    def do(self, action, first, *rest):
        mount = self.mount_of(first) if isinstance(first, int) else self.rng.choice(self.mounts)
        if mount != self.top:
            for syncing in (self.top, mount):
                for slot in self.open:
                    if self.mount_of(slot) == syncing:
                        self.sync(slot)
            self.top = mount
        return super().do(action, first, *rest)


def operation(rng):
    slot, name, other = rng.randrange(4), rng.choice(NAMES), rng.choice(NAMES)
    size = rng.choice([1, 100, 4 * KIB, 70 * KIB, 1100 * KIB]) + rng.randrange(3)
    offset = rng.choice([0, rng.randrange(100), rng.randrange(3000 * KIB)])
    flags = rng.choice([0, os.O_TRUNC, os.O_EXCL, os.O_APPEND]) | rng.choice([0] + [os.O_CREAT] * 3)
    weighted = [
        (14, ("open_file", slot, name, flags)),
        (4, ("close", slot)),
        (24, ("write", slot, rng.randbytes(size), offset)),
        (14, ("read", slot, size * 2, offset)),
        (4, ("truncate", slot, offset)),
        (1, ("allocate", slot, size, offset)),
        (1, ("write_mapped", slot, rng.randbytes(min(size, 70 * KIB)), offset)),
        (2, ("sync", slot)),
        (3, ("size", slot)),
        (1, ("chmod", slot, rng.choice([0o600, 0o644, 0o755]))),
        (4, ("mkdir", name)),
        (2, ("rmdir", name)),
        (4, ("unlink", name)),
        (8, ("rename", name, other)),
        (2, ("link", name, other)),
        (0.3, ("symlink", name)),
        (2, ("listing", os.path.dirname(name))),
    ]
    return rng.choices([choice for _, choice in weighted], [weight for weight, _ in weighted])[0]


AREAS = {
    "roomy": {"memory": "192M", "ssd": "512M"},
    "memory only, tiny": {"benefactors": "m:3M"},
    "ssd only": {"benefactors": "s:8M"},
    "mixed, slow drain": {"benefactors": "m:4M,s:6M,ms:3M+8M", "drain_rate": "60M"},
}
# Odd seeds run as on a kernel before 6.6.
SEEDS = range(int(os.environ.get("NVM_TEST_SEEDS", "2")))


def compare(rng, plain, staged, steps):
    try:
        for step in range(steps):
            chosen = operation(rng)
            expected, found = (side.do(*chosen) for side in (plain, staged))
            assert found == expected, f"step {step}: {str(chosen)[:80]}"
            if step % 500 == 499:
                assert tree(staged.top) == tree(plain.top)
    finally:
        for side in (plain, staged):
            for slot in list(side.open):
                side.close(slot)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", AREAS)
def test_the_mount_and_the_drained_tree_match_a_plain_directory(staging, tmp_path, kind, seed):
    plant(tmp_path)
    plant(staging.pfs)
    if seed % 2:
        staging.env["NVM_STAGING_PAGE_CACHE"] = "1"
    with staging.open(**AREAS[kind]) as area:
        compare(random.Random(f"{kind} {seed}"), Side(tmp_path), Side(area.dir), 1500)
    assert tree(staging.pfs) == tree(tmp_path)
    assert staging.leftovers() == []


@pytest.mark.parametrize("seed", SEEDS)
def test_so_do_three_nodes(installation, tmp_path, intercept, seed):
    """This process has no fast path here, so `intercept` only varies the seed."""
    rng = random.Random(f"nodes {intercept} {seed}")
    plant(tmp_path)
    with three_nodes(installation, old_kernel=bool(seed % 2)) as area:
        plant(area.pfs)
        compare(rng, Side(tmp_path), Spread(area.mounts, rng), 1000)
        for mount in area.mounts:
            assert tree(mount) == tree(tmp_path)
        area.ask("drain")
        wait_until(lambda: not list(area.pfs.glob(".nvm-staging-*")), "the last shadows to go")
        assert tree(area.pfs) == tree(tmp_path)
