"""The usual ways to keep checkpoints, each as an endless run of steps in a directory of its own."""

import itertools
import random
from collections.abc import Iterator

from faults.application import Step

MIB = 1 << 20


def checkpoint(rng: random.Random, path: str) -> Step:
    if rng.random() < 0.6:
        return small(rng, path)
    verb = rng.choice(["write", "write twice", "write together"])
    return Step(verb, path, start=rng.randrange(MIB), size=rng.randrange(MIB // 2, 3 * MIB))


def small(rng: random.Random, path: str) -> Step:
    return Step("write", path, start=rng.randrange(MIB), size=rng.randrange(8, 100_000))


def numbered(rng: random.Random, top: str) -> Iterator[Step]:
    for number in itertools.count(1):
        yield checkpoint(rng, f"{top}/{number}")
        yield small(rng, f"{top}/LATEST")
        if number > 1:
            yield Step("unlink", f"{top}/{number - 1}")


def temporary(rng: random.Random, top: str) -> Iterator[Step]:
    while True:
        yield checkpoint(rng, f"{top}/tmp")
        yield Step("rename", f"{top}/tmp", f"{top}/ckpt")
        yield Step("read", f"{top}/ckpt")


def old(rng: random.Random, top: str) -> Iterator[Step]:
    while True:
        yield checkpoint(rng, f"{top}/ckpt")
        yield Step("rename", f"{top}/ckpt", f"{top}/ckpt.old")


def alternating(rng: random.Random, top: str) -> Iterator[Step]:
    for name in itertools.cycle("AB"):
        yield checkpoint(rng, f"{top}/{name}")
        yield small(rng, f"{top}/{name}.sum")
        if name == "B":
            yield Step("read", f"{top}/A")


def directory(rng: random.Random, top: str) -> Iterator[Step]:
    for number in itertools.count(1):
        yield Step("mkdir", f"{top}/tmp")
        yield from (checkpoint(rng, f"{top}/tmp/{rank}") for rank in range(2))
        yield Step("rename", f"{top}/tmp", f"{top}/{number}")
        if number > 1:
            yield from (Step("unlink", f"{top}/{number - 1}/{rank}") for rank in range(2))
            yield Step("rmdir", f"{top}/{number - 1}")


def patched(rng: random.Random, top: str) -> Iterator[Step]:
    """Small changes, which are made in place."""
    yield Step("write", f"{top}/table", size=MIB + MIB // 4)
    while True:
        start, offset = rng.randrange(MIB), rng.randrange(MIB)
        yield Step("patch", f"{top}/table", start=start, size=100_000, offset=offset)


def all_schemes(rng: random.Random) -> Iterator[Step]:
    schemes = [numbered, temporary, old, alternating, directory, patched]
    yield from (Step("mkdir", scheme.__name__) for scheme in schemes)
    runs = [scheme(rng, scheme.__name__) for scheme in schemes]
    while True:
        yield from itertools.islice(rng.choice(runs), rng.randrange(1, 5))
