#!/bin/bash
# Process 1 of a test host: boot.sh CLUSTER_DIR NAME HIERARCHY...
# A hierarchy is a list of cgroup v1 controllers, or empty for cgroup v2.
set -eu
root=$1 name=$2
shift 2

hostname "$name"
ip link set lo up
for file in hosts passwd group; do mount --bind "$root/etc/$file" "/etc/$file"; done
mount --bind "$root/etc/slurm" /etc/slurm
mount --bind "$root/disks/$name" "$root/ssd"
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs -o nosuid,nodev shm /dev/shm
mkdir /run/munge /run/slurmd
mknod -m 666 /run/fuse c 10 229
mount --bind /run/fuse /dev/fuse

mount -t sysfs sysfs /sys
mount -t fusectl fusectl /sys/fs/fuse/connections
if [ -z "$1" ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
    mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
    for controllers; do
        mkdir "/sys/fs/cgroup/$controllers"
        mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers"
        for controller in ${controllers//,/ }; do
            [ -e "/sys/fs/cgroup/$controller" ] || ln -s "$controllers" "/sys/fs/cgroup/$controller"
        done
    done
fi
# As under systemd. The mounts were private until now, so nothing reaches the real host.
mount --make-rshared /

echo BOOTED
# Ignoring SIGCHLD reaps orphans. When the tests die, input ends and the kernel ends the host.
exec env --ignore-signal=CHLD cat
