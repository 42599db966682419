#!/bin/bash
# Runs heat.c against an emulated slow PFS, without and with staging. `make demo` starts it.
set -euo pipefail
export LC_NUMERIC=C

work=$(mktemp -d /var/tmp/nvm-demo-XXXXXX)
clean_up() {
    fusermount3 -uz "$work/pfs" 2>/dev/null || true
    rm -rf "$work"
}
trap clean_up EXIT

mkdir "$work"/{disk,pfs,ssd}
cc -O2 -Wall -Wextra -Werror "$(dirname "$0")/heat.c" -o "$work/heat"
if ! bindfs --no-allow-other --multithreaded -o big_writes,hard_remove --write-rate=50000000 \
    "$work/disk" "$work/pfs"; then
    echo "The demo cannot mount with FUSE: /dev/fuse must exist and be writable by you." >&2
    exit 1
fi
cd "$work"
mkdir pfs/{plain,staged}

show() {
    echo "\$ ${*@Q}" | sed -E "s/'([-a-zA-Z0-9./]+)'/\1/g"
    "$@"
}

echo "The directory pfs/ is an emulated parallel file system that takes 50 MB/s."
printf '\nWithout staging\n'
show ./heat pfs/plain | tee plain.log

printf '\nWith staging\n'
# shellcheck disable=SC2016  # The variable is set inside the area.
show nvm-staging run --dir pfs/staged --memory 384M --ssd 1G --ssd-dir ssd -- \
    sh -c './heat "$NVM_STAGING_DIR"' | tee staged.log

cmp disk/plain/plate disk/staged/plate
printf '\nBoth runs left the same checkpoint on the PFS.\n'
awk '/^blocked/ { seconds[++runs] = $3 }
     END { printf "The program was blocked for %s s without staging, and for %s s with it.\n",
                  seconds[1], seconds[2] }' plain.log staged.log
