"""A policy as a profile for macOS's `sandbox-exec`."""

import os

from treadle.coder.sandbox.policy import Policy, parents_to_pin

PROGRAM = "/usr/bin/sandbox-exec"

#: What ordinary programs need. No service here opens apps, sends Apple Events or holds secrets.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read user-preference-read pseudo-tty ipc-posix-sem ipc-posix-shm)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow iokit-get-properties)
(allow mach-lookup
  (global-name "com.apple.PowerManagement.control")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.cfprefsd.daemon")
  (local-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership"))
(allow file-read*)
(allow file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (literal "/dev/dtracehelper")
  (subpath "/dev/fd"))
(allow file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow system-socket (socket-domain AF_UNIX))"""

#: Apple's `mktemp` and `xcrun` write in the user's temporary folder, whatever $TMPDIR says.
#: `mktemp -t NAME` adds a dot and eight or ten random characters.
_APPLE_TEMPORARY = r"""(allow file-write*
  (regex #"^/private/var/folders/[^/]+/[^/]+/T/(tmp\.|xcrun_db)")
  (regex #"^/private/var/folders/[^/]+/[^/]+/T/[^/.]+\.XXXXXXXX(XX)?(/|$)"))""".replace(
    "X", "[a-zA-Z0-9]"
)

#: Checking a server's certificate. The keychains' files stay unreadable.
_CERTIFICATES = """\
(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.trustd.agent"))"""

#: There are no network namespaces, so a command's own servers share loopback with the host's.
_LOOPBACK = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""

_NETWORK = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.networkd"))"""


def seatbelt_argv(policy: Policy, private: list[str]) -> list[str]:
    """Paths go in as parameters, so no file name can change the profile. Its last match wins."""
    names: dict[str, str] = {}

    def rule(head: str, test: str, paths: list[str]) -> list[str]:
        keys = [names.setdefault(path, f"P{len(names)}") for path in dict.fromkeys(paths)]
        return [f'({head} ({test} (param "{key}")))' for key in keys]

    kept = [*policy.read_only, *policy.protected]
    kept += [path for path in policy.watched if path.endswith("/commondir")]
    kept += map(os.path.realpath, policy.protected)
    closed = [*kept, *policy.unreadable]
    pins = [parent for path in closed for parent in parents_to_pin(path, policy)]
    lines = [
        _BASE,
        _APPLE_TEMPORARY,
        *([] if policy.frozen else [_NETWORK if policy.network else _LOOPBACK, _CERTIFICATES]),
        *rule("allow network-bind network-inbound network-outbound", "subpath", private),
        *rule("allow file-write*", "subpath", [*policy.writable, *private]),
        *rule("deny file-write*", "subpath", closed),
        *rule("deny file-write-unlink", "literal", [*policy.writable, *pins]),
        *rule("deny file-read*", "subpath", policy.unreadable),
    ]
    parameters = [f"-D{key}={path}" for path, key in names.items()]
    return [PROGRAM, "-p", "\n".join(lines), *parameters, "--"]
