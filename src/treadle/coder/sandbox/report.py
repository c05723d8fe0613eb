"""What the sandbox really enforces on this machine, in words."""

import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.rules import Rule
from treadle.coder.config.sections.sandbox import SandboxSettings
from treadle.coder.sandbox.backends import Backend
from treadle.coder.sandbox.launcher.landlock import SCOPES, SOCKET_PATHS, TRUNCATION
from treadle.coder.sandbox.policy import Policy

RULES_ARE_ADVISORY = (
    "No sandbox filters this command's network, so your network rules bind only the programs that "
    "use the proxy variables."
)
#: Ubuntu 24.04 sets this to 1, and ships the profile that bubblewrap then needs switched off.
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = (
    "AppArmor restricts user namespaces here. To have the full sandbox, run: "
    "sudo apt install bubblewrap apparmor-profiles && "
    "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)


class Support(Struct, frozen=True):
    """What came of starting a sandbox."""

    backend: Backend | None
    failures: dict[str, str] = {}  # why each better one would not start
    landlock: int = 0  # the kernel's version of it
    policy: Policy = Policy(writable=[])


def warnings(support: Support) -> list[str]:
    """The gaps that a person would not expect."""
    backend = support.backend
    if backend is None:
        return [f"Commands are not sandboxed, so they will ask first: {_why_none(support)}"]
    if backend.name != "landlock" or backend.namespaces:
        return []
    gaps = [] if support.policy.network else ["the network is open, and cannot be filtered by host"]
    if support.landlock < SOCKET_PATHS:
        gaps.append("this machine's Unix sockets can be reached")
    if _exposed(support):
        gaps.append("secrets inside the project can be read")
    lead = "The sandbox is Landlock alone, as no namespace can be made here"
    remedy = _apparmor_remedy() or "/sandbox has the details."
    return [f"{lead}: {', and '.join(gaps)}. {remedy}"] if gaps else []


def describe(
    support: Support,
    policy: Policy | None = None,
    settings: SandboxSettings | None = None,
    hosts: Sequence[Rule] = (),
) -> str:
    """The report of `/sandbox`. `policy` and `settings` are as they are now."""
    backend = support.backend
    policy = policy or support.policy
    support = replace(support, policy=policy)
    settings = settings or SandboxSettings()
    if backend is None:
        return f"Backend: none, so commands ask first: {_why_none(support)}"
    places = ", ".join(policy.writable)
    rows = {
        "Backend": _name(backend, support),
        "Writes": f"only in {places}, and in a private {_temporary(backend)}",
        "Caches": "private copies of yours" if backend.overlays else "private, and partly empty",
        "Secrets": _secrets(support),
        "Network": _network(backend, settings.network, hosts),
        "Jobs' servers": _servers(backend, settings),
        "Unix sockets": _sockets(backend, support.landlock),
        "Protected paths": _protection(backend),
        "Other processes": _processes(backend, support.landlock),
    }
    if backend.name == "landlock" and not backend.namespaces:
        sizes = "" if support.landlock >= TRUNCATION else ", and they can be emptied"
        rows["Writes"] += f"; the modes and times of other files are NOT protected{sizes}"
    passed = {name: why for name, why in support.failures.items() if name != backend.name}
    if backend == Backend("landlock") and (remedy := _apparmor_remedy()):
        rows["Remedy"] = remedy
    rows |= {f"Not {name}": why for name, why in passed.items()}
    return "\n".join(f"{name}: {text}" for name, text in rows.items())


def _why_none(support: Support) -> str:
    if not support.failures:
        return f"the backend in the settings, if there is one, does not exist on {sys.platform}."
    reasons = "; ".join(f"{name}: {why}" for name, why in support.failures.items())
    missing = "not installed" in support.failures.get("bubblewrap", "")
    remedy = _apparmor_remedy() or ("Install bubblewrap." if missing else "")
    return f"{reasons}. {remedy}".strip()


def _apparmor_remedy() -> str:
    try:
        return _APPARMOR_REMEDY if APPARMOR_SWITCH.read_text().strip() == "1" else ""
    except OSError:
        return ""


def _name(backend: Backend, support: Support) -> str:
    if backend.name == "landlock":
        company = "with namespaces" if backend.namespaces else "alone"
        return f"Landlock (version {support.landlock}) {company}"
    return "bubblewrap" if backend.name == "bubblewrap" else "Seatbelt (not yet tested on macOS)"


def _temporary(backend: Backend) -> str:
    return "/tmp" if backend.namespaces else "$TMPDIR"


def _exposed(support: Support) -> list[str]:
    alone = support.backend == Backend("landlock")
    return [path for path in support.policy.unreadable if alone and support.policy.may_write(path)]


def _secrets(support: Support) -> str:
    exposed = _exposed(support)
    count = len(support.policy.unreadable) - len(exposed)
    text = f"model keys are withheld, and {count} path{' is' if count == 1 else 's are'} unreadable"
    return f"{text}; NOT hidden: {', '.join(exposed[:10])}" if exposed else text


def _network(backend: Backend, network: bool | None, hosts: Sequence[Rule]) -> str:
    if not backend.closes_network:
        return "OPEN, and NOT filtered by host, as no network namespace can be made here"
    text = {
        None: "through a proxy, which asks about each new host",
        True: "open, as the settings ask",
        False: "none, as the settings ask",
    }[network]
    if backend.name == "seatbelt" and not network:
        text += "; this machine's loopback services CAN be reached"
    for effect in ("allow", "ask", "deny") if network is not False else ():
        if named := [rule.pattern or "any public host" for rule in hosts if rule.effect == effect]:
            text += f"; {effect}: {', '.join(dict.fromkeys(named))}"
    return text


def _servers(backend: Backend, settings: SandboxSettings) -> str:
    if settings.network or not backend.namespaces:
        return "listen on this machine's own network"
    published = settings.publish_ports and settings.network is None
    return "published on your loopback" if published else "not published"


def _sockets(backend: Backend, landlock: int) -> str:
    if backend.name == "seatbelt" or landlock >= SOCKET_PATHS:
        return "this machine's cannot be reached"
    if backend.namespaces:
        return "hidden in /run and /tmp; elsewhere, only those that were there at the start"
    return f"this machine's CAN be reached{', but for abstract ones' if landlock >= SCOPES else ''}"


def _protection(backend: Backend) -> str:
    if backend.namespaces:
        return "read-only; new ones are set aside after the command"
    if backend.name == "seatbelt":
        return "read-only"
    return "NOT read-only; changes are set aside after the command"


def _processes(backend: Backend, landlock: int) -> str:
    if backend.name == "bubblewrap":
        return "invisible"
    signals = backend.name == "landlock" and landlock < SCOPES
    return "CAN be sent signals" if signals else "cannot be sent signals"
