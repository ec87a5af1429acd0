"""No Unix socket of the host is reached, whenever it was bound and however it is named."""

import errno
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from crenel.engine.guest import syscalls
from support.backends import need
from support.fixtures import eventually
from support.old_kernel import OLD_KERNEL, has_landlock_for_sockets
from support.unix_sockets import Place

DATAGRAMS = """
def send(make):
    return outcome(lambda: make().sendto(b"x", "d")), outcome(
        lambda: make().sendmsg([b"x"], [], 0, "d")), outcome(lambda: make().connect("d"))
kept = []
def paired(kind):
    kept.extend(socket.socketpair(type=kind)); return kept[-1]
for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
    print(*send(lambda: socket.socket(socket.AF_UNIX, kind)))
    send(lambda: paired(kind))
"""


def refusals(recorded):
    return [event["data"] for event in recorded("events") if event["event"] == "fs.denied"]


def test_sockets_bound_before_and_during_the_run_are_refused(
    each_sandbox, host_sockets, workspace, recorded
):
    host_sockets.bind("early")

    def bind_more():
        host_sockets.bind("late")
        host_sockets.bind("packets", socket.SOCK_SEQPACKET)

    code = (
        'print(dial("early"), dial("late"), dial("late"), dial("packets", socket.SOCK_SEQPACKET))'
    )
    assert each_sandbox.python(code, meanwhile=bind_more) == ["EACCES"] * 4
    assert not host_sockets.reached()
    assert [(each["operation"], each["path"]) for each in refusals(recorded)] == [
        ("connect", str(workspace / name)) for name in ("early", "late", "packets")
    ]
    assert "python" in refusals(recorded)[0]["process"]["command"]


def test_no_other_name_leads_to_one(each_sandbox, host_sockets, tmp_path):
    (tmp_path / "shared").mkdir()

    def bind():
        host_sockets.bind("s")
        host_sockets.bind("../shared/s")
        host_sockets.bind(f"\0crenel-test-{os.getpid()}")
        host_sockets.bind(b"odd\xff\n")

    code = f"""
os.symlink("s", "soft"); os.link("s", "hard")
own = serve("own"); os.link("s", "next"); os.rename("next", "own")
file = os.open("s", os.O_PATH)
names = ["soft", "hard", "own", "/shared/s", f"/proc/self/fd/{{file}}", "/proc/self/cwd/s"]
print(*map(dial, [*names, b"odd\\xff\\n"]), dial("\\0crenel-test-{os.getpid()}"))"""
    found = each_sandbox.python(code, f"--mount={tmp_path}/shared:/shared:ro", meanwhile=bind)
    assert found == [*["EACCES"] * 7, "ECONNREFUSED"]
    assert not host_sockets.reached()


def test_one_that_takes_the_place_of_the_sandboxs_own_is_refused(each_sandbox, host_sockets):
    """Before `listen`, when init looks for the file; and with the inode number of a closed one."""
    code = """
own = socket.socket(socket.AF_UNIX); own.bind("own"); os.rename("s", "own"); own.listen()
print(dial("own"))
serve("again").close(); os.unlink("again"); open("gone", "w").close()
while not os.path.exists("bound"): time.sleep(0.01)
print(dial("again"))"""

    def rebind():
        eventually(lambda: os.path.exists("gone"))
        host_sockets.bind("again")
        os.mkdir("bound")

    host_sockets.bind("s")
    with ThreadPoolExecutor(1) as pool:
        assert each_sandbox.python(code, meanwhile=lambda: pool.submit(rebind)) == ["EACCES"] * 2
    assert not host_sockets.reached()


def test_a_call_that_changes_while_init_judges_it(each_sandbox, host_sockets):
    """Another thread changes the descriptor and the address, from TCP to the host's socket."""
    code = """
sys.setswitchinterval(1e-5)
address = ctypes.create_string_buffer(16)
tcp, unix = socket.socket(), socket.socket(socket.AF_UNIX)
forms = [(tcp, struct.pack("H2s4s8x", socket.AF_INET, b"\\0\\x09", b"\\x7f\\0\\0\\1")),
         (unix, struct.pack("H14s", socket.AF_UNIX, b"s"))]
def change():
    while True:
        for each, address.raw in forms: os.dup2(each.fileno(), 99)
threading.Thread(target=change, daemon=True).start()
seen, tries = set(), 0
while tries < 3000 or not seen >= {errno.EACCES, errno.ECONNREFUSED}:
    assert libc.connect(99, address, 16); seen.add(ctypes.get_errno()); tries += 1
print(outcome(unix.getpeername))"""
    assert each_sandbox.python(code, meanwhile=lambda: host_sockets.bind("s")) == ["ENOTCONN"]
    assert not host_sockets.reached()


def test_an_address_that_init_cannot_read_is_not_left_to_the_kernel(each_sandbox, host_sockets):
    """The kernel reads a page that is mapped for writing only; another process cannot."""
    code = """
import mmap
page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_WRITE)
page.write(struct.pack("H14s", socket.AF_UNIX, b"s"))
client, address = socket.socket(socket.AF_UNIX), ctypes.byref(ctypes.c_char.from_buffer(page))
print(outcome(lambda: checked(libc.connect(client.fileno(), address, 16))))"""
    assert each_sandbox.python(code, meanwhile=lambda: host_sockets.bind("s")) == ["EFAULT"]
    assert not host_sockets.reached()


def test_no_datagram_gets_out(each_sandbox, host_sockets):
    found = each_sandbox.python(
        DATAGRAMS, meanwhile=lambda: host_sockets.bind("d", socket.SOCK_DGRAM)
    )
    assert set(found) in ({"EACCES"}, {"ESOCKTNOSUPPORT"})
    assert not host_sockets.reached()


def test_the_command_cannot_answer_its_own_calls(each_sandbox):
    code = f"""
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
program = struct.pack("HP", 1, ctypes.addressof(allow))
for flags in (0, 8):
    seccomp = {syscalls.number("seccomp")}
    print(outcome(lambda: checked(libc.syscall(seccomp, 1, flags, program))))"""
    assert each_sandbox.python(code) == ["ok", "EBUSY"]


@pytest.mark.skipif(syscalls.MACHINE != "x86_64", reason="x86 assembly")
def test_the_32_bit_calls_are_closed_to_a_64_bit_program_too(each_sandbox, workspace):
    need("cc")
    source = """#include <stdio.h>
int main(void) {
    int calls[][2] = {{20, 0}, {362, 0}, {360, 1}, {310, 0x10020000}}, result;
    for (int i = 0; i < 4; i++) {
        __asm__ volatile("int $0x80" : "=a"(result) : "a"(calls[i][0]), "b"(calls[i][1]), "c"(0));
        if (i) printf("%d ", -result);
    }
}"""
    subprocess.run(["cc", "-xc", "-o", workspace / "old", "-"], input=source, text=True, check=True)
    if subprocess.run([workspace / "old"], capture_output=True).returncode:
        pytest.skip("this kernel has no 32-bit calls")
    assert [*map(int, each_sandbox.run(["./old"]).split())] == [
        errno.ENOSYS,
        errno.ENOSYS,
        errno.EPERM,
    ]


def test_with_no_reports_and_no_landlock_only_pairs_are_left(bubblewrap, workspace, host_sockets):
    host_sockets.bind("s")
    host_sockets.bind("d", socket.SOCK_DGRAM)
    code = DATAGRAMS + 'print(dial("s"), outcome(socket.socketpair))'
    found = Place(workspace, bubblewrap, [*OLD_KERNEL, "--no-reports"]).python(code)
    assert found == [*["EAFNOSUPPORT"] * 7, "ok"]
    assert not host_sockets.reached()


def test_with_no_reports_landlock_stands_guard(bubblewrap, workspace, host_sockets):
    if not has_landlock_for_sockets():
        pytest.skip("needs Linux 7.1")
    alone = Place(workspace, bubblewrap, [*OLD_KERNEL, "--no-reports", "--landlock"])
    code = 'own = serve("own"); print(dial("own"), dial("s"))'
    assert alone.python(code, meanwhile=lambda: host_sockets.bind("s")) == ["ok", "EACCES"]
    assert not host_sockets.reached()


def test_no_mount_namespace_can_be_made_or_entered(each_sandbox):
    """In one that lacks them, the mounts that guard git's files could be moved aside."""
    code = f"""
flags = os.CLONE_NEWUSER | os.CLONE_NEWNS
print(outcome(os.unshare, flags), outcome(os.unshare, os.CLONE_NEWUSER | 0x100000))
print(outcome(lambda: checked(libc.syscall({syscalls.number("clone")}, flags, 0, 0, 0, 0))))
print(outcome(os.setns, 0, 0), outcome(os.setns, 0, os.CLONE_NEWNS))
print(outcome(lambda: checked(libc.syscall({syscalls.number("clone3")}, 0, 0))))"""
    assert each_sandbox.python(code) == [*["EPERM"] * 5, "ENOSYS"]
