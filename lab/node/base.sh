#!/bin/bash
# base.sh SUITE MIRROR: install that Debian into root/ in this folder.
set -euo pipefail
suite=$1 mirror=$2
more=()
if [ "$suite" = trixie ]; then  # its kernel lacks the v1 memory and cpuset controllers, so bookworm's is added
  install='apt-get install -qy linux-image-cloud-amd64/bookworm --allow-downgrades -o APT::Get::AutomaticRemove=false'
  more=(--customize-hook="chroot \"\$1\" $install" "deb $mirror bookworm main")
else  # the index of an unreleased Debian expires in a week, sooner than a caching mirror renews it; signatures still count
  more=(--aptopt='Acquire::Check-Valid-Until "false"')
fi

INITRD=No unshare -m mmdebstrap --mode=root --variant=apt \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --include=systemd-sysv,udev,dbus,kmod,mount,initramfs-tools,linux-image-cloud-amd64 \
  --include=containerd,runc,crun,containernetworking-plugins,iptables,nftables,iproute2,procps \
  --include=python3,busybox-static,stress-ng,openssh-server,inotify-tools \
  "$suite" root "deb $mirror $suite main" "${more[@]}"
