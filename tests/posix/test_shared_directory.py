"""Jobs that share a PFS directory keep each other's files and lines."""

import os

import pytest

from harness.held_drain import drain_held
from harness.waiting import wait_until


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize("before", ["first\n", "", None], ids=["old", "empty", "new"])
def test_a_staged_append_goes_behind_another_jobs(place, before):
    (place.pfs / "d").mkdir()
    if before is not None:
        (place.pfs / "d/log").write_text(before)
    with drain_held(place):
        # A backlog that appends do not wait for, and a path that has yet to drain.
        (place.a / "backlog").write_bytes(bytes(5 << 20))
        (place.a / "d").rename(place.a / "e")
        (place.a / "e/log").touch()
        append(place.a / "e/log", "ours 1\n")
        append(place.pfs / "d/log", "theirs, and longer\n")
        (place.pfs / "d/their file").touch()
        append(place.b / "e/log", "ours 2\n")
        assert "ours" not in (place.pfs / "d/log").read_text()
    for top in (place.drained(), *place.views):
        assert (top / "e/log").read_text() == f"{before or ''}theirs, and longer\nours 1\nours 2\n"
        assert sorted(os.listdir(top / "e")) == ["log", "their file"]


def test_every_line_arrives_once_though_the_manager_dies_while_it_appends(place, nodes):
    log = place.pfs / "log"
    log.touch()
    script = """fd = os.open('log', os.O_WRONLY | os.O_APPEND)
for n in range(150):
    os.write(fd, f'{sys.argv[1]} {n}\\n'.encode())
    os.fsync(fd)
    open(sys.argv[1], 'w').close()"""
    with drain_held(place), (place.a / "log").open("r+"):
        for writer in [place.python(node, script, node) for node in range(3)]:
            writer.finish(check=True)
    for turn in range(4):
        append(log, f"other {turn}\n")
        size = log.stat().st_size

        def has_moved(size=size):
            return log.stat().st_size > size or log.read_text().count("\n") > 450

        wait_until(has_moved, "an append")
        (manager := nodes.daemon(0, "manager")).kill()
        wait_until(lambda manager=manager: not manager.is_running(), "its end")
    expected = [f"{node} {n}" for node in range(3) for n in range(150)]
    expected += [f"other {turn}" for turn in range(4)]
    assert sorted((place.drained() / "log").read_text().splitlines()) == sorted(expected)
