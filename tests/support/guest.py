"""A virtual machine made of Debian's packages, with a Docker engine and a shared folder.

It is emulated in software, has no way out, and forgets its disk's changes at each boot.
`python -P guest.py FOLDER ARCHITECTURE` boots one.
"""

import lzma
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import docker

IMAGE = "crenel-test-debian:trixie"
SHARES = ("virtiofs", "9p", "mirrored", "shifted")
_SYSTEM = "base-files,busybox-static,docker.io,bindfs,linux-image-{}"
_TOOLS = (
    "base-files,dash,bash,coreutils,grep,sed,findutils,ncurses-bin,busybox,python3,git,curl,"
    "bubblewrap,apparmor,apparmor-profiles,openssh-client,systemd,dbus-user-session,util-linux"
)
_MODULES = "virtio_pci virtio_blk virtio_net crc32c_generic ext4 overlay virtiofs 9pnet_virtio 9p"
_MACHINES = {
    "amd64": ("qemu-system-x86_64 -machine q35,memory-backend=ram -cpu Nehalem", "ttyS0"),
    "arm64": ("qemu-system-aarch64 -machine virt,memory-backend=ram -cpu cortex-a72", "ttyAMA0"),
}


def shell(script, *arguments, cwd=None):
    subprocess.run(["sh", "-ec", script, "sh", *arguments], cwd=cwd, check=True)


class Guest:
    def __init__(self, folder, architecture):
        self._architecture = architecture
        self._folder = Path(folder).resolve() / architecture
        self.shared = self._folder / "shared"
        self.url = None

    def boot(self):
        if not (self._folder / "disk").exists():
            self._build()
        shutil.copy(Path(__file__).parents[1] / "e2e/vm/init.sh", self._folder / "initrd/init")
        shell("chmod +x init; find . | cpio --quiet -oH newc >../rd", cwd=self._folder / "initrd")
        for kind in SHARES:
            (self.shared / kind).mkdir(parents=True, exist_ok=True)
        self._start()
        self._wait().api.import_image(str(self._folder / "image.tar"), IMAGE)

    def power_off(self):
        for process in (self.machine, self._server):
            process.kill()
            process.wait()

    def _build(self):
        self._unpack("system", _SYSTEM.format(self._architecture))
        self._unpack("image", _TOOLS)
        version = next((self._folder / "system/usr/lib/modules").iterdir()).name
        shell(
            'depmod -b system "$1"; cp "system/boot/vmlinuz-$1" kernel', version, cwd=self._folder
        )
        asked = ["modprobe", "-Dad", self._folder / "system", "-S", version, *_MODULES.split()]
        words = subprocess.check_output(asked, text=True).split()
        (modules := self._folder / "initrd/modules").mkdir(parents=True, exist_ok=True)
        for number, file in enumerate(dict.fromkeys(w for w in words if w.endswith(".xz"))):
            (modules / f"{number:02}.ko").write_bytes(lzma.decompress(Path(file).read_bytes()))
        script = """
            install -D system/usr/bin/busybox initrd/bin/busybox
            "$1" -m compileall -qq -s image -p / image/usr/lib/python3.*
            tar -cf image.tar -C image .
            echo root:x:0:0::/:/bin/sh >system/etc/passwd; echo root:x:0: >system/etc/group
            rm -r image system/usr/lib/modules system/boot
            mke2fs -qt ext4 -d system disk 4G; rm -r system"""
        shell(script, sys.executable, cwd=self._folder)

    def _unpack(self, name, packages):
        """Runs nothing of the packages, so this works for any architecture."""
        (target := self._folder / name).mkdir(parents=True, exist_ok=True)
        options = [f"--architectures={self._architecture}", f"--include={packages}"]
        if not any(target.iterdir()):
            shell('mmdebstrap --variant=extract --skip=check/qemu "$@"', *options, "trixie", target)

    def _start(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"tcp://127.0.0.1:{port}"
        with socket.socket(socket.AF_UNIX) as listener:
            (self._folder / "share").unlink(missing_ok=True)
            listener.bind(str(self._folder / "share"))
            listener.listen()
            serve = [f"--fd={listener.fileno()}", f"-osource={self.shared},sandbox=chroot"]
            self._server = subprocess.Popen(
                ["/usr/lib/qemu/virtiofsd", *serve, "-olog_level=err"], pass_fds=[listener.fileno()]
            )
        machine, console = _MACHINES[self._architecture]
        command = f"""nice {machine} -accel tcg -smp 1 -m 2G -nodefaults -display none -no-reboot
            -object memory-backend-memfd,id=ram,size=2G,share=on -serial file:console
            -kernel kernel -initrd rd -drive file=disk,format=raw,if=virtio,snapshot=on
            -nic user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:2375
            -global virtio-net-pci.romfile=
            -chardev socket,id=share,path=share -device vhost-user-fs-pci,chardev=share,tag=virtiofs
            -virtfs local,path=shared/9p,mount_tag=ninep,security_model=none,multidevs=remap"""
        options = f"console={console} quiet panic=-1 mitigations=off shared={self.shared}"
        self.machine = subprocess.Popen([*command.split(), "-append", options], cwd=self._folder)

    def _wait(self):
        for _ in range(200):
            assert self.machine.poll() is None, "the machine has ended"
            with suppress(docker.errors.DockerException):
                version = docker.DockerClient(self.url, timeout=3).api.api_version
                return docker.DockerClient(self.url, version, timeout=600)
            time.sleep(1)
        raise TimeoutError(f"no engine answers; see {self._folder / 'console'}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    guest = Guest(*sys.argv[1:])
    try:
        guest.boot()
        print(f"DOCKER_HOST={guest.url} shares {guest.shared} and has {IMAGE}", flush=True)
        guest.machine.wait()
    finally:
        guest.power_off()
