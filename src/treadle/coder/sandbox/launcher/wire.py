"""Messages between Treadle and the launcher's processes."""

import _socket
import marshal
import os
import struct

#: A supervisor's one report: the exit code, and whether the command left processes running.
STATUS = struct.Struct("!h?")
#: The launcher's one report: the kernel's version of Landlock, or 0. With it, from a confined
#: launcher on Linux, come descriptors for its mount namespace and its table of mounts.
GREETING = struct.Struct("!B")
_LENGTH = struct.Struct("!I")
_DESCRIPTOR = struct.Struct("i")


def pack_request(argv: list[str], environment: dict[str, str], cwd: str) -> bytes:
    # As bytes, since `-I` may give the launcher another file name encoding than Treadle's.
    variables = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
    body = marshal.dumps(([os.fsencode(word) for word in argv], variables, os.fsencode(cwd)))
    return _LENGTH.pack(len(body)) + body


def read_request(descriptor: int) -> tuple[list[bytes], dict[bytes, bytes], bytes]:
    (length,) = _LENGTH.unpack(_read_exactly(descriptor, _LENGTH.size))
    argv, environment, cwd = marshal.loads(_read_exactly(descriptor, length))
    return argv, environment, cwd


def send(channel: _socket.socket, data: bytes, descriptors: list[int]) -> None:
    rights = b"".join(map(_DESCRIPTOR.pack, descriptors))
    channel.sendmsg([data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else [])


def receive(channel: _socket.socket) -> tuple[bytes, list[int]]:
    """One byte, or none at the end, and the descriptors that came with it."""
    data, extras, _, _ = channel.recvmsg(1, _socket.CMSG_SPACE(2 * _DESCRIPTOR.size))
    descriptors = [fd for *_, rights in extras for (fd,) in _DESCRIPTOR.iter_unpack(rights)]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return data, descriptors


def _read_exactly(descriptor: int, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (chunk := os.read(descriptor, count - len(data))):
            raise EOFError
        data += chunk
    return data
