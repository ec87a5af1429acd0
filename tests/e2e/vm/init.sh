#!/bin/busybox sh
# PID 1 of the guest: first in its initial RAM disk, then on its disk. The host sets $shared.
export PATH=/usr/sbin:/usr/bin:/busybox
/bin/busybox mkdir -p /busybox /dev /proc /sys /disk
/bin/busybox --install -s /busybox
mount -t devtmpfs dev /dev
if [ -d /modules ]; then
    for module in /modules/*; do insmod "$module"; done
    until mount -t ext4 /dev/vda /disk; do sleep 1; done
    cp /init /disk
    exec switch_root /disk /init
fi
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
# In the root group, dockerd would find no way to limit swap.
echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/engine && echo $$ >/sys/fs/cgroup/engine/cgroup.procs
mount -t tmpfs run /run
mkdir /dev/pts && mount -t devpts pts /dev/pts
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0

mkdir -p "$shared" && mount -t virtiofs virtiofs "$shared"
mount -t 9p -o trans=virtio,msize=131072,cache=mmap ninep "$shared/9p"
# Every file belongs to whoever asks, as on a Mac's shares.
bindfs --mirror=0,@0,501 --create-as-mounter "$shared/mirrored" "$shared/mirrored"
# Every file belongs to a user whom the host does not have.
bindfs --force-user=4321 --force-group=4321 --create-as-mounter "$shared/shifted" "$shared/shifted"

# Left to itself, dockerd gives containerd less time than an emulated machine needs.
containerd --log-level=error &
until ctr version >/dev/null 2>&1; do sleep 1; done
exec dockerd --host=tcp://10.0.2.15:2375 --tls=false --log-level=error \
    --containerd=/run/containerd/containerd.sock \
    --bridge=none --iptables=false --ip6tables=false --ip-forward=false
