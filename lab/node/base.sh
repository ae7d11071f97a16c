#!/bin/bash
# Install Debian into root/ in this folder, from the mirror that this machine's apt uses.
set -euo pipefail
mirror() { apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sort -u | sed -n 1p; }
[ -n "$(mirror)" ] || apt-get update
mirror=$(mirror)
[ -n "$mirror" ] || { echo "apt has no Debian mirror" >&2; exit 1; }

# Bookworm's kernel is added because trixie's lacks the v1 memory and cpuset controllers.
INITRD=No unshare -m mmdebstrap --mode=root --variant=apt \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --include=systemd-sysv,udev,dbus,kmod,initramfs-tools,linux-image-cloud-amd64 \
  --include=containerd,runc,containernetworking-plugins,iptables,nftables,iproute2,procps \
  --include=python3,busybox-static,stress-ng,openssh-server,inotify-tools \
  --customize-hook='chroot "$1" apt-get install -qy linux-image-cloud-amd64/bookworm --allow-downgrades -o APT::Get::AutomaticRemove=false' \
  trixie root "deb $mirror trixie main" "deb $mirror bookworm main"
