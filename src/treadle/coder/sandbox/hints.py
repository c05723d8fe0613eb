"""Telling the model when a failure looks like the sandbox's doing."""

import os
import re

from treadle.coder.sandbox.backends import Backend
from treadle.coder.sandbox.policy import Policy
from treadle.programs import inside

_READ_ONLY = "read-only file system"
_DENIED = "permission denied|operation not permitted|eacces|eperm"
_MISSING = "no such file|does not exist|does not appear to be a git"
_OFFLINE = (
    "network is unreachable|temporary failure in name resolution|temporary failure resolving"
    "|could not resolve (host|proxy)|name or service not known|nodename nor servname"
    "|eai_again|enetunreach|enotfound |failed to lookup address|dial tcp: lookup|unknownhost"
    "|unable to resolve host|failed to establish a new connection"
)
_REFUSED = "connection refused|econnrefused|(couldn't|could not|cannot|failed to) connect"
#: Node and Go report a folder that could not be made as one that is missing. Others give no cause.
_NOT_MADE = r"\bmkdir '|(unable to|failed to|could ?n.t|cannot) (create|write)"
#: How programs say that they cannot use each device.
_DEVICES = {
    "/dev/nvidiactl": "no nvidia driver|no cuda(-capable device| gpus)|nvidia-smi has failed",
    "/dev/kvm": "/dev/kvm|kvm kernel module",
}
_CROSS_DEVICE = "cross-device link"
#: Git says these, and goes on to exit with 0.
_HALF_DONE = "unable to (unlink|create file)|could not (write|lock) config file"
_PATH = r"(?<![\w.:/~-])[\w.~/@+-]*[./][\w./@+-]*"

_LEAVE = "If the task needs this, run it again with sandbox: false, which asks the user."
_READ_ONLY_NOW = "Commands here can only look: they change no file but those in $TMPDIR."
_BUT_BY_PROXY = ", but for programs that use $https_proxy where it is set"
_PORT = r"(?:localhost|127\.0\.0\.1|::1)\W{0,12}(?:port\W{1,2})?(\d{2,5})\b"


def hint(output: str, backend: Backend, policy: Policy, cwd: str, *, failed: bool) -> str | None:
    """Behind a pipe a failure exits with 0, so the plainest signs count even then."""
    text = output[-8000:]
    lower = text.lower()
    leave = _READ_ONLY_NOW if policy.frozen else _LEAVE
    isolated = backend.namespaces and not policy.network
    offline = isolated or (backend.name == "seatbelt" and not policy.network)
    if offline and re.search(_OFFLINE, lower):
        but = "" if policy.frozen else _BUT_BY_PROXY
        return f"The sandbox has no network{but}. {leave}"
    if failed and "would be overwritten by" in lower:  # git lists the files, from its top folder
        for name in re.findall(r"(?m)^\t(.+)", text):
            if hidden := next((p for p in policy.unreadable if p.endswith(f"/{name}")), None):
                return f"The sandbox hides {hidden}, so git cannot update it. {leave}"
    if failed and "outside of your sparse-checkout" in lower:
        return f"Git passes over files that the sandbox hides or protects. {leave}"
    if failed or _READ_ONLY in lower or re.search(_HALF_DONE, lower):
        for line in reversed(text.split("\n")):
            if cause := _cause_in(line[:1000], backend, policy, cwd):
                return f"{cause} {leave}"
    for device, complaint in _DEVICES.items() if failed else ():
        if re.search(complaint, lower) and os.path.exists(device):
            return f"The sandbox keeps commands from devices such as {device}. {leave}"
    if failed and backend.namespaces and _CROSS_DEVICE in lower:
        return (
            "In the sandbox, $TMPDIR, the caches and the project are separate file systems. Copy "
            f"the file instead, or set TMPDIR to a folder in the project. {leave}"
        )
    if failed and backend.namespaces and re.search(_REFUSED, lower):
        what = "servers and sockets" if isolated else "Unix sockets"
        text = f"The sandbox reaches only the {what} that its own commands started."
        if isolated and not policy.frozen:
            port = next(iter(re.findall(_PORT, lower)), "PORT")
            text += f" The user can open one of theirs with the rule network(localhost:{port})."
        return f"{text} {leave}"
    return None


def _cause_in(line: str, backend: Backend, policy: Policy, cwd: str) -> str | None:
    lower = line.lower()
    if "gpg failed to sign" in lower:
        return "The sandbox hides signing keys."
    read_only = backend.namespaces and _READ_ONLY in lower
    busy = backend.namespaces and "resource busy" in lower
    denied = bool(re.search(_DENIED, lower))
    missing = bool(re.search(_MISSING, lower))
    not_made = bool(re.search(_NOT_MADE, lower))
    if not (read_only or busy or denied or missing or not_made):
        return None
    # The first word is the name of the program that complains.
    named = re.findall(_PATH, line.partition(": ")[2] or line)
    for path in (os.path.normpath(os.path.join(cwd, os.path.expanduser(p))) for p in named):
        if inside(path, policy.unreadable):
            return f"The sandbox hides {path}."
        guarded = any(inside(path, [kept]) or inside(kept, [path]) for kept in policy.protected)
        if guarded and (read_only or busy or (denied and backend.name == "seatbelt")):
            stays = " Git could not update it, so do not commit it." if "unable to" in lower else ""
            return f"The sandbox protects {path} from changes.{stays}"
        if busy and "/.git/" in path:  # sed names only its own temporary file
            return "The sandbox lets no program replace git's configuration. Use `git config`."
        if policy.may_write(path):
            continue
        vague = not_made and not denied and _is_a_tools_own(path)
        if vague or (denied and not backend.namespaces):
            read_only = True
        elif missing and _only_outside(path, backend):
            return f"{path} exists outside the sandbox, which has its own /tmp and /run."
    if read_only and policy.frozen:
        return "The project is read-only."
    if not read_only:
        return None
    remedy = "The user can open another folder with /add-dir."
    if "-packages/" in line:
        remedy = "A virtual environment in the project would work."
    return f"The sandbox lets commands write only in the project and $TMPDIR. {remedy}"


def _is_a_tools_own(path: str) -> bool:
    """Whether it is among the hidden folders in the home directory, which the user can write."""
    return path.startswith(os.path.expanduser("~/."))


def _only_outside(path: str, backend: Backend) -> bool:
    replaced = backend.namespaces and inside(os.path.dirname(path), ["/tmp", "/var/tmp", "/run"])
    return replaced and os.path.lexists(path)
