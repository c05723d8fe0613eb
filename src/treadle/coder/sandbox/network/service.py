"""A session's network: each command's proxy, and the ports of its jobs."""

import asyncio
import contextlib
import errno
import functools
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.coder.access import Access
from treadle.coder.access.hosts import LOCALHOST, restricts_hosts, rules_for_host
from treadle.coder.config.sections.sandbox import SandboxSettings
from treadle.coder.project import Workspace
from treadle.coder.sandbox.network import ports
from treadle.coder.sandbox.network.consent import Consent
from treadle.coder.sandbox.network.sockets import Listener, Loopback, RefusedError, Stream, relay
from treadle.coder.sandbox.network.variables import proxy_variables
from treadle.coder.sandbox.process import Process
from treadle.coder.session import CodingSession
from treadle.llm import Notice
from treadle.llm.text import clip, escape_surrogates
from treadle.tools import in_thread

if TYPE_CHECKING:
    from treadle.coder.sandbox.network.upstream import Route

#: Above the ports that Linux hands out. A fixed one keeps builds' environments, and caches, stable.
PROXY_PORTS = range(61080, 61336)
#: A job's ports are looked at after it writes, and at least this often.
QUIET_SECONDS = 1.0
_BUSY_SECONDS = 0.2


class Network:
    """What a session's commands share."""

    def __init__(self, session: CodingSession, settings: Callable[[], SandboxSettings]) -> None:
        self.session = session
        self.settings = settings
        self.user = Loopback()
        self.question = asyncio.Lock()
        self.links: list[Link] = []  #: one for each command that still runs
        self.followers: set[asyncio.Task[None]] = set()  #: one for each job
        self._sandboxes: dict[Loopback, tuple[Path, ports.Forwarding]] = {}
        self._updating = asyncio.Lock()

    @property
    def restricted(self) -> bool:
        """Whether a rule keeps some host closed, so that even an open network needs the proxy."""
        return restricts_hosts(self.session.get(Access).rules)

    async def join(self, sandbox: Loopback, root: Path) -> None:
        """Give a sandbox the ports that it may reach, from now on."""
        if sandbox not in self._sandboxes:
            self._sandboxes[sandbox] = (root, ports.Forwarding(sandbox))
        await self.update_ports()

    async def leave(self, sandbox: Loopback) -> None:
        """Free the ports of a sandbox that is closing."""
        async with self._updating:
            if sandbox in self._sandboxes:
                self._sandboxes.pop(sandbox)[1].close()
            if sandbox.spare:
                sandbox.spare.close()
                sandbox.spare = None

    def put_by(self, sandbox: Loopback, listener: Listener) -> None:
        """Keep the proxy's port of a command that has ended for the next one, or else free it."""
        if sandbox in self._sandboxes and sandbox.spare is None:
            listener.hand_over(None)
            sandbox.spare = listener
        else:
            listener.close()

    async def aclose(self) -> None:
        """Wait until the jobs, which have been stopped, have freed their ports."""
        if self.followers:
            await asyncio.wait(self.followers)

    async def update_ports(self) -> None:
        """Let each sandbox reach the user's allowed ports, and its jobs that run elsewhere."""
        async with self._updating:
            allowed = dict.fromkeys(await self._allowed_ports(), self.user)
            closed = self.settings().network is False
            for sandbox, (root, forwarding) in self._sandboxes.items():
                jobs = {
                    port: link.loopback
                    for link in self.links
                    for port in link.ports
                    if link.root == root and link.loopback is not sandbox
                    if link.loopback.is_private or not (closed or self._restricts(port))
                }
                await forwarding.update(allowed | jobs)

    async def users_ports(self) -> set[int]:
        """The ports of the user's own servers, without those that lead back to a job."""
        ours = {listener.port for link in self.links for listener in link.published.values()}
        return await in_thread(ports.users_ports) - ours

    async def _allowed_ports(self) -> set[int]:
        rules = [rule for rule in self.session.get(Access).rules if rule.tool == "network"]
        network = self.settings().network
        wanted = network or any(LOCALHOST in (rule.pattern or "") for rule in rules)
        if network is False or not (wanted and self._sandboxes):
            return set()
        return {
            port
            for port in await self.users_ports()
            if (network or rules_for_host(rules, LOCALHOST, port, "allow"))
            and not self._restricts(port)
        }

    def _restricts(self, port: int) -> bool:
        rules = self.session.get(Access).rules
        return any(rules_for_host(rules, LOCALHOST, port, effect) for effect in ("deny", "ask"))


class Link:
    """One command's connections: its proxy and, once it is a job, its servers."""

    def __init__(
        self,
        network: Network,
        loopback: Loopback,
        workspace: Workspace,
        command: str,
        call_id: str,
        *,
        filtered: bool,
    ) -> None:
        """Unless it is `filtered`, the command could reach any host, and only rules restrict it."""
        self.loopback = loopback
        self.root = workspace.root
        self.ports: dict[int, list[str]] = {}  #: those that it listens on, with their addresses
        self.published: dict[int, Listener] = {}
        self.consent = Consent(
            network.session,
            command=command,
            call_id=call_id,
            agent=workspace.agent,
            network=lambda: network.settings().network if filtered else True,
            lock=network.question,
        )
        self._network = network
        self._command = command
        self._agent = workspace.agent
        self._listeners: dict[int, Listener] = {}  # ports that ask when used
        self._proxy: Listener | None = None
        self._looking = asyncio.Lock()
        network.links.append(self)

    @property
    def addresses(self) -> list[str]:
        """Where the user reaches its servers."""
        if self.loopback.is_private:
            reachable = [listener.port for _, listener in sorted(self.published.items())]
        else:
            reachable = sorted(self.ports)
        return [f"http://localhost:{port}" for port in reachable]

    async def open_proxy(self, environment: dict[str, str]) -> dict[str, str]:
        """Start its proxy, and return the variables that lead there. Raises `OSError`."""
        handle = self._serve_proxy
        if self.loopback.is_private:
            await self._offer_named_ports(environment)
        self._proxy = self.loopback.spare
        self.loopback.spare = None
        if self._proxy:
            self._proxy.hand_over(handle)
        free = iter([*PROXY_PORTS, 0] if self.loopback.is_private and not self._proxy else [0])
        while self._proxy is None:
            try:
                self._proxy = await self.loopback.listen(port := next(free), handle, ["127.0.0.1"])
            except OSError as error:
                if error.errno != errno.EADDRINUSE or not port:
                    raise
        return proxy_variables(self._proxy.port, environment)

    def suspend_while_asking(self, process: Process) -> None:
        """Stop the command while the user thinks, or its own timeouts would use up its retries."""

        def resume() -> None:
            if not self.consent.waiting:
                process.resume()

        def on_wait(waiting: bool) -> None:
            if waiting:
                process.pause()
            else:  # a client whose time is up still takes an answer that is already there
                asyncio.get_running_loop().call_later(_BUSY_SECONDS, resume)

        self.consent.on_wait = on_wait

    async def follow(self, process: Process) -> None:
        """Close once the command has ended. Until then it is a job, whose servers are published."""
        self.consent.on_wait = lambda waiting: None  # a server must go on serving
        if process.ended.is_set():
            await self.aclose()
            return
        process.resume()
        self._network.followers.add(task := asyncio.create_task(self._follow(process)))
        task.add_done_callback(self._network.followers.discard)

    async def find_servers(self, process: Process) -> None:
        """Publish the servers that have appeared, and free the ports of those that have gone."""
        async with self._looking:
            found = ports.by_port(await process.servers())
            settings = self._network.settings()
            publishes = settings.publish_ports and settings.network is not False
            wanted = found if publishes and self.loopback.is_private else {}
            unchanged = found == self.ports and wanted.keys() == self.published.keys()
            if unchanged or self not in self._network.links:
                return
            known = self.addresses
            for port in [p for p in self.published if wanted.get(p) != self.ports[p]]:
                self.published.pop(port).close()
            self.ports = found
            for port in sorted(wanted.keys() - self.published.keys()):
                await self._publish(port)
            await self._network.update_ports()
            for address in (a for a in self.addresses if a not in known):
                text = f"Serving at {address}: {clip(' '.join(self._command.split()), 80)}"
                self._network.session.publish(Notice(escape_surrogates(text), agent=self._agent))

    async def aclose(self) -> None:
        """Free its ports, and take back any question that is still open."""
        async with self._looking:
            if self not in self._network.links:
                return
            self._network.links.remove(self)
            for listener in (*self._listeners.values(), *self.published.values()):
                listener.close()
            if self._proxy:
                self._network.put_by(self.loopback, self._proxy)
            self.published = {}
            had_ports = bool(self.ports)
            self.ports = {}
        if had_ports:
            await self._network.update_ports()

    async def _follow(self, process: Process) -> None:
        while not process.ended.is_set():
            process.wrote.clear()
            await self.find_servers(process)
            await self._network.update_ports()  # the user may have started their database since
            for event, seconds in ((process.ended, _BUSY_SECONDS), (process.wrote, QUIET_SECONDS)):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), seconds)
        await self.aclose()

    async def _publish(self, port: int) -> None:
        with contextlib.suppress(OSError):
            listener = await ports.publish(
                self._network.user, self.loopback, port, self.ports[port]
            )
            self.published[port] = listener
            note = f"The user reaches its port {port} at http://localhost:{listener.port}"
            moved = f", as {port} is taken on their machine" if listener.port != port else ""
            self.consent.notes.append(f"{note}{moved}.")

    async def _offer_named_ports(self, environment: dict[str, str]) -> None:
        """Let a URL of one of the user's own servers ask, where it would just be refused."""
        named = ports.named_ports(self._command, environment, self.root)
        for port in named & await self._network.users_ports() if named else ():
            with contextlib.suppress(OSError):  # it is open already, or a job has the port
                handle = functools.partial(self._serve_local_port, port)
                self._listeners[port] = await self.loopback.listen(port, handle)

    async def _serve_proxy(self, client: Stream) -> None:
        from treadle.coder.sandbox.network import proxy  # most commands never connect

        await proxy.serve(client, self._open_route)

    async def _serve_local_port(self, port: int, client: Stream) -> None:
        from treadle.coder.sandbox.network import proxy

        try:
            await self.consent.allow_local_port(port)
        except RefusedError as error:
            with contextlib.suppress(TimeoutError):  # some protocols wait for the server to speak
                if b" HTTP/1." in await asyncio.wait_for(client[0].read(1 << 16), _BUSY_SECONDS):
                    proxy.refuse(client, str(error))
            return
        await relay(client, await self._network.user.connect(port))

    async def _open_route(self, host: str, port: int, tunnel: bool) -> "Route":
        from treadle.coder.sandbox.network import upstream

        if not _is_loopback(host):
            found = await self.consent.allow_host(host, port)
            return await upstream.connect(host, port, found, tunnel=tunnel)
        if self.loopback.is_private:  # a client that ignores no_proxy means the command's own
            with contextlib.suppress(OSError):
                return upstream.Route(await self.loopback.connect(port))
            if port not in await self._network.users_ports():
                raise OSError(f"nothing listens on port {port}")
        await self.consent.allow_local_port(port)
        return upstream.Route(await self._network.user.connect(port))


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return str(ip_address(host)) in ("127.0.0.1", "::1")
    return host == LOCALHOST or host.endswith(f".{LOCALHOST}")
