#!/bin/bash
# disk.sh BASE KUBERNETES-BIN: make disk.raw, its kernels and an ssh key in this folder, which holds site/.
# The environment gives NODE, GUEST_IP and HOST_IP.
set -euo pipefail
root=$PWD/root
cp -a "$1" "$root"

# This initrd only mounts the disk. Debian's runs udev, which is slow under emulation.
# The kernels are named for the cgroup version that they serve: v1 the oldest, and v2 the newest.
releases=$(ls "$root/usr/lib/modules" | sort -V)
for version in v1 v2; do
  if [ $version = v1 ]; then release=$(head -1 <<<"$releases"); else release=$(tail -1 <<<"$releases"); fi
  mkdir -p initrd/{dev,new,modules}; cp "$root/bin/busybox" initrd/
  n=10
  for module in $(chroot "$root" modprobe -S "$release" --show-depends -a virtio_pci virtio_blk crc32c_generic ext4 2>/dev/null |
      awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
    xz -dcf "$root$module" >"initrd/modules/$n.ko"; n=$((n + 1))
  done
  cat >initrd/init <<'END'
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod $module; done
until [ -b /dev/vda ]; do /busybox sleep 0.1; done
/busybox mount -t ext4 -o noatime /dev/vda /new
exec /busybox switch_root /new /sbin/init
END
  chmod +x initrd/init
  (cd initrd; find . | cpio --quiet -o -H newc) >"initrd-$version"
  rm -r initrd; cp "$root/boot/vmlinuz-$release" "vmlinuz-$version"
done

ssh-keygen -q -t ed25519 -N '' -C lab -f id_ed25519
install -D -m 600 id_ed25519.pub "$root/root/.ssh/authorized_keys"
install -m 755 "$2/kubelet" "$2/kube-proxy" "$root/usr/local/bin/"
mkdir -p "$root/opt/podqos"; mv site "$root/opt/podqos/"

put() { mkdir -p "$(dirname "$root$1")"; cat >"$root$1"; }
put /etc/hostname <<<"$NODE"
put /etc/hosts <<<"127.0.0.1 localhost
$GUEST_IP $NODE"
rm -f "$root/etc/resolv.conf"; put /etc/resolv.conf </dev/null
put /etc/fstab <<<"/dev/vda / ext4 noatime 0 0
/dev/vdb none swap sw 0 0"
put /etc/modules-load.d/lab.conf <<<"overlay
br_netfilter"
put /etc/sysctl.d/lab.conf <<<"net.ipv4.ip_forward=1"
put /etc/ssh/sshd_config.d/lab.conf <<<"UsePAM no"
put /etc/systemd/network/lab.network <<END
[Match]
Name=eth0
[Network]
Address=$GUEST_IP/24
Gateway=$HOST_IP
LinkLocalAddressing=no
IPv6AcceptRA=no
END
put /etc/cni/net.d/10-lab.conflist <<'END'
{"cniVersion": "1.0.0", "name": "lab", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
put /etc/systemd/system/kube-proxy.service <<END
[Service]
ExecStart=/usr/local/bin/kube-proxy --kubeconfig /etc/kubernetes/admin.conf --proxy-mode nftables --masquerade-all --cluster-cidr 10.244.0.0/24
Restart=always
END
mkdir -p "$root/etc/kubernetes/manifests" "$root/var/lib/lab" "$root/var/lib/kubelet"
systemctl -q --root "$root" disable containerd   # started once it is configured
systemctl -q --root "$root" enable systemd-networkd
systemctl -q --root "$root" mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer \
  systemd-networkd-wait-online.service getty@tty1.service serial-getty@ttyS0.service ldconfig.service \
  e2scrub_all.timer e2scrub_reap.service systemd-logind.service getty-static.service systemd-hwdb-update.service \
  systemd-journal-catalog-update.service systemd-sysusers.service systemd-tmpfiles-clean.timer systemd-firstboot.service

put /usr/local/bin/podqos <<'END'
#!/usr/bin/python3
import sys
sys.path[:1] = ["/opt/podqos/src", "/opt/podqos/site"]
from webhook.cli.main import main
main()
END
chmod +x "$root/usr/local/bin/podqos"

# Two busybox images with one layer. Its /lib and /lib64 point into /usr, so a pod that mounts
# the guest's /usr can also run python3 and stress-ng.
mkdir -p image/fs/{bin,usr,tmp}; cd image
cp "$root/bin/busybox" fs/bin/
for applet in $(fs/bin/busybox --list | grep -vx busybox); do ln -s busybox "fs/bin/$applet"; done
ln -s usr/lib fs/lib; ln -s usr/lib64 fs/lib64
tar -C fs -cf layer.tar .
image() {  # NAME COMMAND: write the image's config and print its entry in the manifest
  printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin:/usr/bin"],"Cmd":%s},
    "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$2" "$(sha256sum <layer.tar | cut -c1-64)" >"$1.json"
  printf '{"Config":"%s.json","RepoTags":["localhost/%s:lab"],"Layers":["layer.tar"]}' "$1" "$1"
}
echo "[$(image pause '["sleep","infinity"]'),
  $(image test '["sh","-c","trap exit TERM; sleep infinity & wait"]')]" >manifest.json
tar -cf "$root/var/lib/lab/images.tar" manifest.json pause.json test.json layer.tar
cd ..

mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d "$root" disk.raw 8G >/dev/null
rm -rf --one-file-system "$root" image
