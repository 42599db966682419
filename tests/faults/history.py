"""The states that a job has passed through, which are the only ones that the PFS may show.

A file that is not whole, or a change out of order, matches none of them.
"""

import zlib
from collections.abc import Collection
from pathlib import Path

from faults.application import Step

#: A checksum for each file.
Tree = dict[str, int]
DIRECTORY, ANYTHING = -1, -2


class Violation(AssertionError):
    """A guarantee is broken."""


def look_at(pfs: Path) -> Tree:
    tops = [top for top in pfs.iterdir() if not top.name.startswith(".nvm-staging-")]
    return {
        str(path.relative_to(pfs)): DIRECTORY if path.is_dir() else zlib.crc32(path.read_bytes())
        for top in tops
        for path in [top, *top.rglob("*")]
    }


def differences(state: Tree, seen: Tree) -> set[str]:
    unlike = {path for path in state if state[path] not in (seen.get(path), ANYTHING)}
    return unlike | (state.keys() ^ seen.keys())


class History:
    def __init__(self) -> None:
        self.states: list[Tree] = [{}]
        #: Indices of the last state that the job was told it has, and that the PFS has shown.
        self.acknowledged = self._shown = 0
        self._patched: dict[str, bytearray] = {}

    def begin(self, step: Step) -> None:
        state = dict(self.states[-1])
        if step.verb == "read":
            return
        if step.verb == "mkdir":
            state[step.path] = DIRECTORY
        elif step.verb in ("unlink", "rmdir"):
            del state[step.path]
        elif step.verb == "rename":
            for path in [path for path in state if Path(path).is_relative_to(step.path)]:
                state[step.target + path.removeprefix(step.path)] = state.pop(path)
        elif step.verb == "patch":
            content = self._patched[step.path]
            content[step.offset : step.offset + step.size] = step.content
            state[step.path] = zlib.crc32(content)
        else:
            state[step.path] = zlib.crc32(step.content)
            if step.path.startswith("patched/"):
                self._patched[step.path] = bytearray(step.content)
        self.states.append(state)
        if step.verb == "patch":
            self.excuse(step.path)

    def excuse(self, path: str) -> None:
        """The step in progress may show a part of its writes."""
        self.states.insert(-1, self.states[-1] | {path: ANYTHING})

    def acknowledge(self) -> None:
        self.acknowledged = len(self.states) - 1

    def check(self, seen: Tree, *, drained: bool = False, partial: Collection[str] = ()) -> None:
        """The PFS never goes back, and once drained it has all that was acknowledged."""
        seen = {path: checksum for path, checksum in seen.items() if path not in partial}
        first = max(self._shown, self.acknowledged if drained else 0)
        allowed = range(first, len(self.states))
        nearest = min(allowed, key=lambda index: len(differences(self.states[index], seen)))
        if wrong := differences(self.states[nearest], seen):
            raise Violation(
                f"the PFS shows none of the job's states {first} to {allowed[-1]}; "
                f"the nearest is {nearest}, but for {sorted(wrong)}"
            )
        self._shown = nearest
