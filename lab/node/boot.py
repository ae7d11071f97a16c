"""Starts the guest and the control plane in a sandbox."""

from pathlib import Path

from lab.node.build import qemu
from lab.node.host import GUEST_IP, HOST_IP, call
from lab.node.sandbox import Sandbox
from lab.node.settings import Settings
from lab.tools import bin_dir

_KERNEL_FLAGS = (
    "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off noresume apparmor=0 audit=0 "
    "nowatchdog no_timer_check tsc=reliable cryptomgr.notests init_on_alloc=0 "
    "oops=panic panic=-1"  # with -no-reboot, QEMU ends at once when the kernel crashes
)
_V1_FLAGS = "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 swapaccount=1"


def start_guest(box: Sandbox, disk: Path, settings: Settings) -> None:
    call(["qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", disk / "disk.raw", box.dir / "disk.qcow2"])
    with (box.dir / "swap.raw").open("wb") as swap:
        swap.truncate(settings.swap << 20)
    call(["mkswap", box.dir / "swap.raw"])  # only the guest turns it on
    flags = f"{_KERNEL_FLAGS} {_V1_FLAGS}" if settings.cgroup == "v1" else _KERNEL_FLAGS
    numa = "".join(
        f" -object memory-backend-ram,id=m{n},size={settings.memory // settings.sockets}M"
        f" -numa node,nodeid={n},memdev=m{n} -numa cpu,node-id={n},socket-id={n}"
        for n in range(settings.sockets)
    )
    # An Intel CPU model, because the emulated AMD ones cannot show sibling threads.
    machine = f"""-accel tcg,thread=multi -machine q35 -cpu Nehalem -nodefaults -display none -no-reboot
        -smp sockets={settings.sockets},cores={settings.cores},threads=2 -m {settings.memory} {numa}
        -drive file=disk.qcow2,if=virtio,cache=unsafe -drive file=swap.raw,format=raw,if=virtio,cache=unsafe
        -serial file:console.log -device virtio-rng-pci -device virtio-net-pci,netdev=n,romfile=
        -netdev user,id=n,ipv6=off,hostfwd=tcp:127.0.0.1:2222-:22,hostfwd=tcp:{GUEST_IP}:10250-:10250"""
    kernel = ["-kernel", disk / f"vmlinuz-{settings.cgroup}", "-initrd", disk / f"initrd-{settings.cgroup}"]
    box.start("qemu", *qemu(), *machine.split(), *kernel, "-append", flags)


def start_api_server(box: Sandbox) -> None:
    _start(box, "etcd", "--data-dir etcd")
    # This etcd is too old for the watch cache: with it, a watch without a resourceVersion fails with 504.
    flags = f"""--etcd-servers http://127.0.0.1:2379 --watch-cache=false
        --bind-address 127.0.0.1 --advertise-address {HOST_IP} --service-cluster-ip-range 10.96.0.0/24
        --tls-cert-file apiserver.crt --tls-private-key-file apiserver.key --client-ca-file ca.crt
        --kubelet-client-certificate admin.crt --kubelet-client-key admin.key
        --kubelet-preferred-address-types InternalIP --authorization-mode Node,RBAC --allow-privileged
        --enable-admission-plugins NodeRestriction --service-account-issuer https://kubernetes.default.svc
        --service-account-key-file sa.key --service-account-signing-key-file sa.key"""
    _start(box, "kube-apiserver", flags)


def start_controllers(box: Sandbox) -> None:
    common = "--kubeconfig admin.conf --leader-elect=false --secure-port 0"
    _start(box, "kube-scheduler", common)
    # The long grace period keeps a starved or stopped kubelet from losing its pods.
    flags = """--root-ca-file ca.crt --service-account-private-key-file sa.key
        --node-monitor-grace-period 30m --flex-volume-plugin-dir flex"""
    _start(box, "kube-controller-manager", f"{common} {flags}")


def _start(box: Sandbox, program: str, flags: str) -> None:
    box.start(program, bin_dir() / program, *flags.split())
