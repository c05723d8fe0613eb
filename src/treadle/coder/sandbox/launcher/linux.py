"""The Linux system calls that Python does not wrap."""

import ctypes
import os
import struct

SET_PARENT_DEATH_SIGNAL = 1
_SET_NO_NEW_PRIVILEGES = 38

#: CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER and CAP_FSETID. Root keeps these, to work in a project
#: that belongs to another user, as in many containers. None gets past a mount or Landlock.
_FILE_CAPABILITIES = 0b11011
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | str | None, about: str = "") -> int:
    """Call the C library. A failure is an `OSError` that names `about`."""
    values = [
        ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a
        for a in arguments
    ]
    result: int = getattr(_libc, function)(*values)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{about or function}: {os.strerror(number)}")
    return result


def prctl(option: int, value: int | bytes) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """For good: neither a set-uid program nor being root brings any back."""
    prctl(_SET_NO_NEW_PRIVILEGES, 1)
    header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, in two halves
    call("capget", header, ctypes.addressof(sets))
    kept = sets[1] & _FILE_CAPABILITIES if os.getuid() == 0 else 0
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
