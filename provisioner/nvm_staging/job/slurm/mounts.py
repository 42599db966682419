"""The two mounts that root makes for an area."""

import ctypes
import os

from nvm_staging.errors import CannotStart
from nvm_staging.job.directories import FUSE_DEVICE

_MS_NOSUID, _MS_NODEV, _MS_REMOUNT = 2, 4, 32
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_MOST_FILES = 1 << 16
"""Empty files take the kernel's memory, which `size` does not count."""

_libc = ctypes.CDLL(None, use_errno=True)


def _mount(kind: str, target: str, options: str, more_flags: int = 0) -> None:
    flags = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV | more_flags)
    if _libc.mount(b"nvm-staging", os.fsencode(target), kind.encode(), flags, options.encode()):
        cause = os.strerror(ctypes.get_errno())
        raise CannotStart(f"cannot mount {kind} on {target}: {cause}; slurmd must be able to mount")


def mount_tmpfs(target: str, size: int) -> None:
    _mount("tmpfs", target, f"size={size},nr_inodes={_MOST_FILES},mode=0700")


def shrink_tmpfs(target: str, size: int) -> None:
    _mount("tmpfs", target, f"size={size}", _MS_REMOUNT)


def mount_fuse(target: str, uid: int, gid: int) -> int:
    """Returns the descriptor from which the keeper serves the mount."""
    try:
        device = os.open(FUSE_DEVICE, os.O_RDWR)
    except OSError as error:
        raise CannotStart(
            f"cannot open {FUSE_DEVICE}: {error.strerror}; run 'modprobe fuse' as root"
        ) from None
    # slurmstepd enters a step's working directory while its real uid is still root's, which FUSE
    # refuses without allow_other. The private directory above the mount keeps other users out.
    options = f"fd={device},rootmode=40000,user_id={uid},group_id={gid}"
    try:
        _mount("fuse.nvm-staging", target, f"{options},allow_other")
    except CannotStart:
        os.close(device)
        raise
    return device


def detach(target: str) -> None:
    """Never blocks, and does nothing where nothing is mounted."""
    _libc.umount2(os.fsencode(target), _MNT_DETACH | _UMOUNT_NOFOLLOW)
