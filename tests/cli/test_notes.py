"""The notes that say where kept data is. Others may be able to write beside one of them."""

import json
import os
import subprocess
from dataclasses import asdict, replace

import pytest

from harness.directories import public_directory
from nvm_staging.job.kept import notes


@pytest.fixture
def root(monkeypatch):
    with public_directory() as root:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "quota", root], check=True)
        for name in ("home", "pfs"):
            (root / name).mkdir()
        monkeypatch.setattr(notes, "_homes", lambda: [f"{root}/home/{notes.IN_HOME}"])
        yield root


def test_the_first_note_stays_when_there_is_no_room_for_a_second(root):
    first = notes.Note("7.0", str(root / "pfs"), ["n1", "n2"], notes.IN_JOB)
    assert notes.begin(first)
    subprocess.run(["dd", "if=/dev/zero", f"of={root}/filler"], capture_output=True)
    assert not notes.save(replace(first, state=notes.KEPT))
    assert notes.find(first.area, first.dir) == first


@pytest.mark.parametrize("mode", [0o644, 0o664], ids=oct)
def test_a_note_in_the_shared_directory_cannot_say_that_kept_data_is_settled(root, mode):
    kept = notes.Note("7.0", str(root / "pfs"), ["n1"])
    assert notes.save(kept)
    (shared,) = (root / "pfs" / notes.IN_DIR).iterdir()
    forged = shared.rename(shared.with_suffix(f".{notes.SETTLED}"))
    forged.write_text(json.dumps(asdict(kept) | {"version": 1, "state": notes.SETTLED}))
    os.chmod(forged, mode)
    assert notes.find(kept.area, kept.dir) == kept
    assert notes.own([kept.dir]) == [kept]
