"""Init makes the command's connections, and they behave as if the kernel had."""

import os

import pytest

from support.backends import need
from support.old_kernel import OLD_KERNEL, has_landlock_for_sockets
from support.unix_sockets import Place

# Prints "held" once init has taken a thread's `connect` and keeps it waiting. Init takes calls in
# order, so it has seen that one by the time that it answers a later one.
UNTIL_HELD = """
spare = serve("\\0spare")
def is_connecting(thread):
    number = {"x86_64": "42", "aarch64": "203"}[os.uname().machine]
    with open(f"/proc/{thread}/syscall") as file: return file.read().split()[0] == number
def until_held(thread):
    while not is_connecting(thread): time.sleep(0.005)
    print(dial("\\0spare") == "ok" and is_connecting(thread) and "held", flush=True)
"""


def test_a_socket_is_reached_by_every_name(each_sandbox, recorded):
    code = """
os.makedirs("/tmp/a/b"); os.symlink("/tmp/a", "up"); os.symlink("../s", "/tmp/a/b/link")
server, abstract = serve("/tmp/a/s"), serve("\\0name")
packets = serve("p", socket.SOCK_SEQPACKET)
folder = os.open("/tmp/a", os.O_PATH); os.link("/tmp/a/s", "/tmp/hard")
names = ["/tmp/a/s", "up/s", "up/b/link", "/../tmp/a/b/../s", "/tmp/hard", "\\0name"]
names += [f"{at}/fd/{folder}/s" for at in ("/dev", "/proc/self", "/proc/thread-self")]
print(*map(dial, names), dial("p", socket.SOCK_SEQPACKET))
os.rename("/tmp/a/s", "/tmp/moved"); print(dial("/tmp/moved"))"""
    assert each_sandbox.python(code) == ["ok"] * 11
    assert "fs.denied" not in [event["event"] for event in recorded("events")]


def test_a_folder_that_was_entered_or_opened_just_for_bind(each_sandbox):
    code = """
os.makedirs(deep := "/tmp/" + "x" * 200)
first, second = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
os.chdir(deep); first.bind("first"); os.chdir("/")
second.bind(f"/proc/self/fd/{(folder := os.open(deep, os.O_PATH))}/second"); os.close(folder)
first.listen(); second.listen(); os.chdir(deep)
print(dial("first"), dial("second"))"""
    assert each_sandbox.python(code) == ["ok", "ok"]


def test_failures_are_the_kernels_and_no_refusals(each_sandbox, recorded):
    code = """
serve("stale").close(); open("file", "w").close(); os.symlink("loop", "loop")
(quiet := socket.socket(socket.AF_UNIX)).bind("quiet"); live = serve("live")
print(*map(dial, ["absent", "stale", "file", "quiet", "loop", "file/x"]))
print(dial("live", socket.SOCK_SEQPACKET))
(twice := socket.socket(socket.AF_UNIX)).connect("live"); print(outcome(twice.connect, "./live"))
tcp, address = socket.socket(), struct.pack("H14s", socket.AF_UNIX, b"live")
for call in [(99, address, 16), (0, address, 16), (tcp.fileno(), None, 16),
             (tcp.fileno(), address, -1), (tcp.fileno(), address, 16)]:
    print(outcome(lambda: checked(libc.connect(*call))))
print(outcome(tcp.connect, ("127.0.0.1", 9)), os.get_blocking(tcp.fileno()))"""
    expected = "ENOENT ECONNREFUSED ECONNREFUSED ECONNREFUSED ELOOP ENOTDIR EPROTOTYPE EISCONN "
    expected += "EBADF ENOTSOCK EFAULT EINVAL EAFNOSUPPORT ECONNREFUSED True"
    assert each_sandbox.python(code) == expected.split()
    assert "fs.denied" not in [event["event"] for event in recorded("events")]


def test_what_the_two_ends_see_of_each_other(each_sandbox):
    code = """
def peer(end): return struct.unpack("3i", end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
libc.prctl(4, 0, 0, 0, 0)  # Not dumpable, as ssh-agent makes itself.
server, client, user = serve("s"), socket.socket(socket.AF_UNIX), (os.getuid(), os.getgid())
server.setblocking(False); print(outcome(server.accept))
(thread := threading.Thread(target=client.connect, args=["s"])).start(); thread.join()
print(peer(server.accept()[0]) == (1, *user), peer(client) == (os.getpid(), *user))
print(server.getsockname(), client.getpeername())"""
    assert each_sandbox.python(code) == ["EAGAIN", "True", "True", "s", "s"]


@pytest.mark.parametrize("family", ["AF_UNIX", "AF_INET"])
def test_a_full_backlog_holds_up_its_caller_alone(each_sandbox, family):
    code = f"""
family = socket.{family}
server = serve("s", backlog=0) if family == 1 else socket.create_server(("127.0.0.1", 0), backlog=0)
def connect(client): print(outcome(client.connect, server.getsockname()))
connect(first := socket.socket(family))
timed = socket.socket(family)
timed.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("qq", 0, 50000))
connect(timed); timed.close()
def alarm(*_): raise OSError(errno.ETIME, "")
signal.signal(signal.SIGALRM, alarm)
sys.stdout.flush()
if not (child := os.fork()): connect(socket.socket(family)); sys.exit()
until_held(child); os.kill(child, signal.SIGALRM); os.wait()
(thread := threading.Thread(target=connect, args=[socket.socket(family)])).start()
until_held(thread.native_id)
server.accept(); thread.join()"""
    late = "EAGAIN" if family == "AF_UNIX" else "EINPROGRESS"
    assert each_sandbox.python(UNTIL_HELD + code) == ["ok", late, "held", "ETIME", "held", "ok"]


def test_signals_do_not_spoil_a_connection(each_sandbox):
    code = """
server, address = serve("s"), struct.pack("H14s", socket.AF_UNIX, b"s")
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(0, 0.0005, 0.0005)
for _ in range(2000):
    with socket.socket(socket.AF_UNIX) as client:
        checked(libc.connect(client.fileno(), address, 16)); server.accept()[0].close()
signal.setitimer(0, 0); print("done")"""
    assert each_sandbox.python(code) == ["done"]


def test_init_lets_go_of_closed_sockets(each_sandbox):
    code = """
kept = serve("kept")
for number in range(4200): serve("/tmp/s").close(); os.unlink("/tmp/s")
last = serve("last"); print(dial("kept"), dial("last"))"""
    assert each_sandbox.python(code) == ["ok", "ok"]


def test_a_pair_for_datagrams_keeps_their_bounds(each_sandbox):
    code = """
left, right = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
left.send(b"one"); socket.send_fds(left, [b"two"], [0])
print(right.recv(9).decode(), len(socket.recv_fds(right, 9, 1)[1]), outcome(right.recv, 9))
print(left.get_inheritable())"""
    assert each_sandbox.python(code) == ["one", "1", "EAGAIN", "False"]


def test_named_datagram_sockets_work_under_landlock(bubblewrap, workspace):
    if not has_landlock_for_sockets():
        pytest.skip("needs Linux 7.1")
    code = """
server, client = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
server.bind("d"); client.sendto(b"one", "d"); client.connect("d"); client.send(b"two")
print(server.recv(9).decode(), server.recv(9).decode())"""
    assert Place(workspace, bubblewrap).python(code) == ["one", "two"]


@pytest.mark.parametrize("prefix", [(), OLD_KERNEL], ids=["native", "old-kernel"])
def test_an_inner_sandbox_of_namespaces_and_a_root(bubblewrap, workspace, host_sockets, prefix):
    code = """
outer, abstract = serve("/tmp/outer"), serve("\\0name")
os.mkdir("/tmp/root"); os.symlink("/inner", "/tmp/root/link"); sys.stdout.flush()
if not os.fork():
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET | os.CLONE_NEWPID)
    if not os.fork():
        print(dial("/tmp/outer"), dial("\\0name"), dial("s"))
        os.chroot("/tmp/root"); os.chdir("/")
        inner, relative = serve("/inner"), serve("relative")
        print(dial("link"), dial("/relative"), dial("../outer"), dial("/tmp/outer"), flush=True)
        os._exit(0)
os.wait()"""
    found = Place(workspace, bubblewrap, prefix).python(
        code, meanwhile=lambda: host_sockets.bind("s")
    )
    assert found == ["ok", "ECONNREFUSED", "EACCES", "ok", "ok", "ENOENT", "ENOENT"]
    assert not host_sockets.reached()


def test_a_socket_that_listens_before_it_has_a_mode(each_sandbox):
    code = """
os.umask(0o777); server = serve("s"); print(os.stat("s").st_mode & 0o777, dial("s"))
os.chmod("s", 0o660); print(dial("s"))"""
    assert each_sandbox.python(code) == ["0", "EACCES", "ok"]


def test_a_server_whose_first_path_is_taken(each_sandbox):
    code = """
first, second = serve("taken"), socket.socket(socket.AF_UNIX)
print(outcome(second.bind, "taken")); second.bind("/tmp/free"); second.listen()
print(dial("/tmp/free"))"""
    assert each_sandbox.python(code) == ["EADDRINUSE", "ok"]


def test_a_call_waits_for_a_user_of_many_groups(bubblewrap, workspace):
    """They come before the signals in a thread's status."""
    if os.getuid():
        pytest.skip("needs root")
    need("setpriv")
    groups = ["setpriv", "--groups", ",".join(map(str, range(1000, 2000)))]
    code = """
server = serve("s", backlog=0); dial("s")
(thread := threading.Thread(target=lambda: print(dial("s")))).start()
until_held(thread.native_id); server.accept()"""
    assert Place(workspace, bubblewrap, groups).python(UNTIL_HELD + code) == ["held", "ok"]


def test_a_shutdown_ends_a_connect_that_waits(each_sandbox):
    code = """
server = socket.create_server(("127.0.0.1", 0), backlog=0)
first, second = socket.create_connection(server.getsockname()), socket.socket()
def connect(): print(outcome(second.connect, server.getsockname()))
(thread := threading.Thread(target=connect)).start()
until_held(thread.native_id); second.shutdown(socket.SHUT_RDWR)"""
    assert each_sandbox.python(UNTIL_HELD + code) == ["held", "ECONNRESET"]
