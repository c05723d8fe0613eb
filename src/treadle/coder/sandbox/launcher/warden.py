"""The process that stays outside a sandbox, and protects the user's git even if Treadle is killed.

It sleeps until the kernel reports a change. Then it puts back any mount that was lost, and has the
sentry (`git/sentry.py`) disarm what was planted. Its standard input is a socket from Treadle.
"""

import _socket
import marshal
import os
import select
import sys

from treadle.supervision import process_tree

from . import signal, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from treadle.coder.sandbox.git.sentry import Sentry

    from .keeper import Keeper

#: With a file of this name, git takes its configuration and hooks from the folder that it names.
REDIRECTION = "commondir"
#: What such a file is renamed to, for the sentry to set aside and report.
DISARMED = "commondir.disarmed"
#: The sandbox is ended once one path has been planted this often, with no pause between commands.
MAX_STRIKES = 20
_ENDED = "so the sandbox was ended, with its commands and jobs"
#: Where the kernel gives no notices.
_POLL_SECONDS = 0.25
_MAX_CONFIG = 4 << 20
#: During a patrol it looks up this often. A git of its own that sleeps through so many is stuck.
_TICK_SECONDS = 0.05
_STUCK_TICKS = 20
#: A patrol that lasts so many has the sandbox suspended, so that nothing can keep its git busy.
_SLOW_TICKS = 10
#: Importing one of these would load all of Treadle. Their light modules are enough here.
_PACKAGES = ("coder", "coder.access", "coder.config", "coder.config.claude", "coder.sandbox")


def watch(tasks: "dict[str, Any]", channel: int, argv: list[str]) -> None:
    """Run the sandbox `argv`, and guard it. If Treadle is killed, `tasks["recovery"]` is run."""
    sandbox = os.fork()
    if not sandbox:
        process_tree.restore_signals()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.execv(argv[0], argv)
    os.close(channel)
    os.dup2(1, 2)  # Treadle reads the sandbox's errors until they end
    process_tree.become_supervisor(b"treadle-warden")
    os.environ.update(tasks["variables"])
    warden = Warden(tasks)
    if not warden.serve(sandbox) and warden.state:
        with open(tasks["state"], "wb") as file:
            file.write(warden.state)
        process_tree.restore_signals()
        os.execv(tasks["recovery"][0], tasks["recovery"])


class _Pause:
    """Suspends the sandbox, so that nothing in it acts on half a repair."""

    def __enter__(self) -> list[int]:
        self._processes = process_tree.descendants()
        process_tree.send(self._processes, signal.SIGSTOP)
        return self._processes

    def __exit__(self, *_: object) -> None:
        process_tree.send(self._processes, signal.SIGCONT)


class _FailSafe:
    """Ends the sandbox at a fault of the warden's, since nothing may run there unwatched."""

    def __init__(self, findings: list[tuple[str, bool]]) -> None:
        self._findings = findings

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if error and (processes := process_tree.descendants()):
            process_tree.send(processes, signal.SIGKILL)
            note = f"The sandbox was ended, as git's folders could not be checked: {error!r}"
            self._findings.append((note, True))
        return True


def _has_other_writers(path: str) -> bool:
    """Whether the file can still be changed past its mount: by a hard link, or as it is open."""
    import fcntl

    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if os.fstat(file.fileno()).st_nlink > 1:
                return True
            if sys.platform == "linux":
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Warden:
    """What is known of the sandbox, and of what it has done."""

    def __init__(self, tasks: "dict[str, Any]") -> None:
        from .notices import Notices

        self.state = b""  #: what Treadle knew, for the process that finishes if it is killed
        self._git_folders: list[str] = tasks["git_folders"]
        self._writable: list[str] = tasks["writable"]
        self._activity = os.open(tasks["activity"], os.O_RDONLY)
        self._treadle = _socket.socket(fileno=0)
        self._treadle.setblocking(True)
        self._dismissed = False
        self._notices = Notices()
        self._notices.watch([f"{f}/{REDIRECTION}" for f in self._git_folders], self._writable)
        self._keeper: Keeper | None = None
        self._configs: dict[str, bytes] = {}  # the real ones, as they were when last covered
        self._orders = b""
        self._unpatrolled = False
        self._sentry: Sentry | None = None
        self._watched: list[str] = []
        self._findings: list[tuple[str, bool]] = []
        self._strikes: dict[str, int] = {}
        self._sandbox = 0
        self._asleep: list[bytes] = []  # what each tick has seen of a git that sleeps
        self._ticks = 0
        self._suspended: list[int] = []
        self._or_end_the_sandbox = _FailSafe(self._findings)

    def serve(self, sandbox: int) -> bool:
        """Until the sandbox and Treadle are both done. Returns whether Treadle said goodbye."""
        woken, _ = process_tree.watch_children()
        self._sandbox = sandbox
        signal.signal(signal.SIGALRM, self._look_up)
        notices = self._notices
        sources = [woken, 0, *([notices.descriptor] if notices.complete else [])]
        alive = True
        while alive or 0 in sources:
            if alive and sandbox in process_tree.reap()[0]:
                alive = False
                process_tree.end_descendants()  # without a process namespace, nothing else does
                if not self._dismissed:
                    self._disarm_redirections()
                continue
            patience = _POLL_SECONDS if not notices.complete else 0 if notices.changed else None
            patience = _POLL_SECONDS if self._dismissed else patience
            ready, _, _ = select.select(sources, [], [], patience)
            if woken in ready:
                os.read(woken, 1 << 16)
            if 0 in ready and not self._answer():
                sources.remove(0)
            with self._or_end_the_sandbox:
                if not self._dismissed and self._take_notices() and self._is_busy:
                    self._patrol()
                    self._unpatrolled = True  # the command's end gets a look of its own
        return self._dismissed

    @property
    def _is_busy(self) -> bool:
        return os.pread(self._activity, 1, 0) != wire.IDLE

    def _take_notices(self) -> bool:
        """Do what cannot wait, and needs no sentry. Returns whether anything had changed."""
        if not self._notices.read():
            return False
        self._notices.changed = False
        self._notices.grown.clear()
        self._unpatrolled = True
        self._disarm_redirections()
        if self._keeper:
            self._keeper.restore()
            self._notices.watch(self._keeper.paths, self._writable, content=False)
            self._vet_saves(self._keeper)
        self._notices.counts.clear()
        return True

    def _vet_saves(self, keeper: "Keeper") -> None:
        """A save from outside uncovers git's real configuration until it is mounted again.

        That save is one change. Any other in that instant may be a command's.
        """
        if keeper.uncovered:
            self._notices.read()
        for path in list(keeper.uncovered):
            alone = self._notices.counts.get(path, 0) <= 1 and not _has_other_writers(path)
            if not alone and self._orders and self._is_busy:
                with _Pause():
                    findings = self._load_sentry().renew_config(path, self._configs.get(path, b""))
                    self._findings += [(note, refusal) for _, note, refusal in findings]
                    keeper.restore()
                    self._notices.read()
            self._remember(path)
        keeper.uncovered.clear()

    def _remember(self, config: str) -> None:
        self._notices.count(config)
        try:
            with open(os.open(config, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                self._configs[config] = file.read(_MAX_CONFIG) or b""
        except OSError:
            self._configs[config] = b""

    def _answer(self) -> bool:
        """Carry out one request. False when there will be no more."""
        try:
            request, handles = wire.receive(self._treadle)
            if request in (b"", wire.GOODBYE):
                self._dismissed = bool(request)
                if self._keeper and self._dismissed:
                    self._keeper.close()
                return False
            details = wire.read_value(self._treadle.recv)
            answer = None
            with self._or_end_the_sandbox:
                answer = self._obey(request, details, handles)
            self._treadle.sendall(wire.pack_value(answer))
        except (OSError, EOFError):
            return False
        return True

    def _obey(self, request: bytes, details: "Any", handles: list[int]) -> object:
        if request == wire.MOUNT:
            from .keeper import Keeper

            made, new, stage = details
            keeper = self._keeper = self._keeper or Keeper(handles, made, stage)
            self._take_notices()
            succeeded = keeper.add(new)
            for kind, _, target in keeper.wanted:
                if kind == "link" and target not in keeper.uncovered:
                    self._remember(target)
            self._notices.watch(keeper.paths, self._writable, content=False)
            return succeeded, keeper.wanted
        if request == wire.PATROL:
            if self._take_notices() or self._unpatrolled:
                self._patrol()
            findings = self._findings.copy()
            self._findings.clear()
            return findings
        if request == wire.KEEP:
            self.state = details
        elif request == wire.ORDERS:
            self._orders, self._watched = details
            self._notices.watch(self._watched, self._writable)
            self._strikes.clear()
            self._take_notices()
            self._unpatrolled = False
            if self._sentry:
                self._sentry.take_orders(marshal.loads(self._orders))
        else:
            self._load_sentry().expect(*details)
        return None

    def _patrol(self) -> None:
        if not self._orders:
            return
        self._asleep = []
        self._ticks = 0
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        try:
            self._search_and_disarm()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            process_tree.send(self._suspended, signal.SIGCONT)
            self._suspended = []

    def _look_up(self, *_: object) -> None:
        """A command can put a pipe where git reads, and so hold a patrol up while it plants."""
        self._disarm_redirections()
        self._ticks += 1
        own = _children(but=self._sandbox)
        if self._ticks >= _SLOW_TICKS:
            confined = [pid for pid in process_tree.descendants() if pid not in own]
            self._suspended = list({*self._suspended, *confined})
            process_tree.send(confined, signal.SIGSTOP)
        state = _sleep_of(own)
        self._asleep = [*self._asleep, state] if state in self._asleep else [state]
        if state and len(self._asleep) == _STUCK_TICKS:
            process_tree.send(process_tree.descendants(), signal.SIGKILL)
            note = f"A command made git hang, as with a pipe for one of its files, {_ENDED}."
            self._findings += [(note, True)] if (note, True) not in self._findings else []
            self._unpatrolled = True

    def _search_and_disarm(self) -> None:
        sentry = self._load_sentry()
        self._unpatrolled = False
        for _ in range(MAX_STRIKES):
            # Watch, and only then look: a git folder may have appeared where nothing was watched.
            watched = self._watched
            self._notices.watch(watched, self._writable)
            self._watched = sentry.places()
            if watched == self._watched:
                break
        sentry.confine_rebases()
        if not sentry.planted():
            return
        with _Pause() as processes:
            for path, note, refusal in sentry.disarm():
                self._strikes[path] = self._strikes.get(path, 0) + 1
                if self._strikes[path] == 1:
                    self._findings.append((note, refusal))
                elif self._strikes[path] == MAX_STRIKES and processes:
                    process_tree.send(process_tree.descendants(), signal.SIGKILL)
                    self._findings.append((f"A command kept changing {path}, {_ENDED}.", True))

    def _load_sentry(self) -> "Sentry":
        """On first need, since many sandboxes never change a git folder."""
        if self._sentry is None:
            top = sys.modules["treadle"].__path__[0]
            for name in _PACKAGES:
                package = sys.modules[f"treadle.{name}"] = type(sys)(f"treadle.{name}")
                package.__path__ = [os.path.join(top, *name.split("."))]
            from treadle.coder.sandbox.git.sentry import Sentry

            self._sentry = Sentry(marshal.loads(self._orders))
        return self._sentry

    def _disarm_redirections(self) -> None:
        """Before all else, as it takes one system call."""
        for folder in self._git_folders:
            path = f"{folder}/{REDIRECTION}"
            if not os.path.lexists(path) or os.path.realpath(folder) != folder:
                continue
            # A command may have put a folder in the way of the first name.
            for name in (DISARMED, f"{DISARMED}-{os.urandom(4).hex()}"):
                try:
                    os.rename(path, f"{folder}/{name}")
                except OSError:
                    continue
                break


def _children(*, but: int) -> list[int]:
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as file:
            return [int(word) for word in file.read().split() if int(word) != but]
    except OSError:
        return []


def _sleep_of(children: list[int]) -> bytes:
    """Something that stays the same while they sleep without waking. Empty if one does not."""
    statuses = b""
    try:
        for child in children:
            with open(f"/proc/{child}/status", "rb") as file:
                status = file.read()
            if b"\nState:\tS" not in status:
                return b""
            statuses += b"%d%s" % (child, status.partition(b"voluntary_ctxt_switches")[2])
    except OSError:
        return b""
    return statuses
