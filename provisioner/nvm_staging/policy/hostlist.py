"""Slurm's host lists, such as n[1-4,7],gpu01."""

import math
import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MAX_HOSTS = 200_000

_BRACKETS = r"\[[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*\]"
_PATTERN = re.compile(rf"[A-Za-z0-9_](?:[A-Za-z0-9_.-]|{_BRACKETS})*")
_COMPLAINT = "is not a host list; write it like n[1-4],gpu7"


def _count(pattern: str) -> int:
    def width(span: str) -> int:
        first, _, last = span.partition("-")
        return abs(int(last or first) - int(first)) + 1

    groups = re.findall(r"\[(.*?)\]", pattern)
    return math.prod(sum(map(width, group.split(","))) for group in groups)


def expand(text: str) -> tuple[str, ...]:
    """The hosts, in an order that is the same on every node."""
    text = re.sub(r"\s*,\s*", ",", text.strip())
    # Root reads users' lists: NodeSet must not see its operators, groups or endless ranges.
    patterns = _PATTERN.findall(text)
    if not patterns or ",".join(patterns) != text:
        raise ValueError(_COMPLAINT)
    if sum(map(_count, patterns)) > MAX_HOSTS:
        raise ValueError(f"names more than {MAX_HOSTS} hosts; narrow its ranges")
    try:
        return tuple(NodeSet(text, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        raise ValueError(_COMPLAINT) from None


def fold(hosts: Iterable[str]) -> str:
    return str(NodeSet.fromlist(list(hosts), resolver=RESOLVER_NOGROUP))
