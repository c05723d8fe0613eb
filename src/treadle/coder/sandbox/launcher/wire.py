"""Messages between Treadle and the launcher's processes."""

import _socket
import marshal
import os
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# What Treadle asks of the launcher. Each request is one byte, with descriptors.
SUPERVISE = b"!"  # fork a supervisor, for this control socket
SUPERVISE_AND_CONFIRM = b"?"  # the same, and answer with one byte
MAKE_SOCKET = {_socket.AF_INET: b"4", _socket.AF_INET6: b"6"}  # send one back on this socket

# What Treadle asks of a supervisor.
START = b"s"  # with the output's descriptor, and followed by a `Request`
PAUSE = b"p"
RESUME = b"r"
LIST_SERVERS = b"l"

# What Treadle asks of the warden. All but the last are followed by a value, and answered with one.
MOUNT = b"m"
ORDERS = b"o"
EXPECT = b"e"
PATROL = b"p"
KEEP = b"k"
GOODBYE = b"."

#: What runs in a sandbox, and since when anything but servers has. Treadle keeps this in a file.
ACTIVITY = struct.Struct("!cQ")
IDLE = b"-"
JOBS = b"j"
COMMAND = b"c"

#: A supervisor's report starts with its kind and the length of the rest.
HEADER = struct.Struct("!cH")
EXITED = b"x"
SERVERS = b"s"
#: The rest of `EXITED`: the exit code, and whether the command left processes running.
STATUS = struct.Struct("!h?")
#: The rest of `SERVERS` is a row of these: an IPv6 or IPv4-mapped address, and a port.
SERVER = struct.Struct("!16sH")
#: The launcher's one report: the kernel's version of Landlock, or 0. With it, from a confined
#: launcher on Linux, come descriptors for its mount namespace and its table of mounts.
GREETING = struct.Struct("!B")
_LENGTH = struct.Struct("!I")
_DESCRIPTOR = struct.Struct("i")

#: The command line, the environment, the folder, and whether the output is a terminal.
Request = tuple[list[bytes], dict[bytes, bytes], bytes, bool]


def pack_request(argv: list[str], environment: dict[str, str], cwd: str, terminal: bool) -> bytes:
    # As bytes, since `-I` may give the launcher another file name encoding than Treadle's.
    codec = (sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())
    variables = {name.encode(*codec): value.encode(*codec) for name, value in environment.items()}
    words = [os.fsencode(word) for word in argv]
    return pack_value((words, variables, os.fsencode(cwd), terminal))


def pack_value(value: "Any") -> bytes:
    body = marshal.dumps(value)
    return _LENGTH.pack(len(body)) + body


def read_value(read: "Callable[[int], bytes]") -> "Any":
    """Only from Treadle or the warden, since `marshal` trusts its input. Raises `EOFError`."""
    (length,) = _LENGTH.unpack(_read_exactly(read, _LENGTH.size))
    return marshal.loads(_read_exactly(read, length))


def report(descriptor: int, kind: bytes, body: bytes) -> None:
    os.write(descriptor, HEADER.pack(kind, len(body)) + body)


def send(channel: _socket.socket, data: bytes, descriptors: list[int]) -> int:
    """Returns how much of the data was sent."""
    rights = b"".join(map(_DESCRIPTOR.pack, descriptors))
    return channel.sendmsg(
        [data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else []
    )


def receive(channel: _socket.socket) -> tuple[bytes, list[int]]:
    """One byte, or none at the end, and the descriptors that came with it."""
    data, extras, _, _ = channel.recvmsg(1, _socket.CMSG_SPACE(2 * _DESCRIPTOR.size))
    descriptors = [fd for *_, rights in extras for (fd,) in _DESCRIPTOR.iter_unpack(rights)]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return data, descriptors


def _read_exactly(read: "Callable[[int], bytes]", count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (chunk := read(count - len(data))):
            raise EOFError
        data += chunk
    return data
