"""rsync copies a tree into the area, updates it from another node, and finds no difference."""

import os
import random

import pytest

RSYNC = "rsync --archive --hard-links --delete --modify-window=-1"
COMPARE = f"{RSYNC} --checksum --dry-run --itemize-changes"
TREES = """
mkdir -p old/deep/er old/empty old/gone old/sealed
cp noise old/big; cp noise old/shrinks
for n in $(seq 20); do echo $n >old/deep/er/$n; done
echo 1 >'old/odd name\n*'; echo 2 >old/gone/file; echo 3 >old/sealed/file; : >old/nothing
ln old/deep/er/1 old/hard; ln -s deep/er/2 old/soft; ln -s nowhere old/dangling; mkfifo old/pipe
truncate --size=8M old/sparse; echo end >>old/sparse
chmod 750 old/deep; chmod 400 old/deep/er/3; chmod 555 old/sealed; chgrp project old/deep/er/4
find old -exec touch --no-dereference --date='2001-02-03 04:05:06.789' {} +
cp -a old new
rm -r new/gone new/deep/er/5; mkdir new/deep/er/5; mv new/deep/er/6 new/moved
echo changed | dd of=new/big bs=1 seek=1000000 conv=notrunc; truncate --size=1000 new/shrinks
ln -sf big new/soft; chmod 600 new/deep/er/7; echo more >>new/hard
"""


@pytest.mark.parametrize(
    ("intercept", "manner"), [("on", "--sparse"), ("on", "--inplace"), ("off", "--delay-updates")]
)
def test_a_tree_and_its_update_arrive_with_all_attributes(cluster, intercept, manner):
    (cluster.pfs / "noise").write_bytes(random.Random(1).randbytes(3 << 20))
    cluster.run("sh", "-ec", TREES)
    cluster.run(*RSYNC.split(), "old/", "drained")

    cluster.sbatch(
        f"""
        on() {{ srun --nodes=1 --nodelist="$@"; }}
        on n1 {RSYNC} {manner} old/ "$NVM_STAGING_DIR/staged"
        for copy in staged drained; do
            on n2 {RSYNC} {manner} --no-whole-file new/ "$NVM_STAGING_DIR/$copy"
            on n3 {COMPARE} new/ "$NVM_STAGING_DIR/$copy" >>differences
        done
        """,
        *("--nodes=3", f"--nvm-staging-intercept={intercept}"),
    ).succeed()

    assert (cluster.pfs / "differences").read_text() == ""
    for copy in ("staged", "drained"):
        assert cluster.run(*COMPARE.split(), "new/", copy).stdout == ""
        assert os.path.samefile(cluster.pfs / copy / "hard", cluster.pfs / copy / "deep/er/1")
