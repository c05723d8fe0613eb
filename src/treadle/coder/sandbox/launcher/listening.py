"""The TCP sockets that listen in this process's network."""

import _socket
import struct
import sys

from . import wire

_LISTEN = 10
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_A_DUMP = 0x301
_DONE = 3
_HEADER = struct.Struct("=IHHII")
#: Of `inet_diag_msg`: the port, the address and the inode.
_RECORD = struct.Struct("=4x2s2x16s44xI")

#: An inode, an address of 4 or 16 bytes, and a port.
Row = tuple[int, bytes, int]


def sockets() -> dict[str, bytes]:
    """Each as a `wire.SERVER`, by the name that it has in /proc/PID/fd. Only Linux can tell."""
    rows: list[Row] = []
    for family, table in ((_socket.AF_INET, "tcp"), (_socket.AF_INET6, "tcp6")):
        try:
            rows += _ask_the_kernel(family)
        except OSError:
            rows += _read_table(table)
    return {
        f"socket:[{inode}]": wire.SERVER.pack((_IPV4_MAPPED + address)[-16:], port)
        for inode, address, port in rows
    }


def _ask_the_kernel(family: int) -> list[Row]:
    """Far quicker than the table in /proc, which walks through every connection's slot too."""
    if sys.platform != "linux":
        return []
    query = struct.pack("=BB2xI48x", family, _socket.IPPROTO_TCP, 1 << _LISTEN)
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP, 0, 0)
    channel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    rows: list[Row] = []
    try:
        channel.send(header + query)
        while answer := channel.recv(1 << 16):
            while answer:
                length, kind, *_ = _HEADER.unpack_from(answer)
                if kind == _DONE and not any(answer[_HEADER.size : length]):
                    return rows
                if kind != _SOCK_DIAG_BY_FAMILY:
                    raise OSError("this kernel does not list its sockets so")
                port, address, inode = _RECORD.unpack_from(answer, _HEADER.size)
                size = 4 if family == _socket.AF_INET else 16
                rows.append((inode, address[:size], int.from_bytes(port)))
                answer = answer[(length + 3) & ~3 :]
    finally:
        channel.close()
    return rows


def _read_table(name: str) -> list[Row]:
    try:
        with open(f"/proc/self/net/{name}", "rb") as table:
            lines = [line.split() for line in table][1:]
    except OSError:
        return []
    rows = []
    for fields in (fields for fields in lines if int(fields[3], 16) == _LISTEN):
        host, port = fields[1].split(b":")
        words = (int(host[start : start + 8], 16) for start in range(0, len(host), 8))
        address = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
        rows.append((int(fields[9]), address, int(port, 16)))
    return rows
