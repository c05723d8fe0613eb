"""Which hosts a command may reach: by the rules, and else by asking while the command waits."""

import asyncio
import contextlib
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from ipaddress import ip_address

from treadle.coder import addresses
from treadle.coder.access import Access
from treadle.coder.access.hosts import LOCALHOST, names_exactly, rules_for_host
from treadle.coder.addresses import Address, ForbiddenAddressError
from treadle.coder.config.rules import Effect, Rule
from treadle.coder.sandbox import questions
from treadle.coder.sandbox.network.sockets import RefusedError
from treadle.coder.session import CodingSession
from treadle.llm import Notice, new_id
from treadle.review import Review, ReviewRequest, Risk

#: After this many refusals a command gets no more questions, and the model no more notes.
MAX_REFUSALS = 8


class Consent:
    """The decisions for one command, with all that it starts."""

    def __init__(
        self,
        session: CodingSession,
        *,
        command: str,
        call_id: str,
        agent: str | None,
        network: Callable[[], bool | None],
        lock: asyncio.Lock,
    ) -> None:
        """`network` gives the setting as it is now. `lock` lets one question answer many."""
        self.notes: list[str] = []  #: for the model, who takes them away
        self.refusals: dict[str, str] = {}  #: why, by the rule's pattern that would open each
        self.on_wait: Callable[[bool], None] = lambda waiting: None
        self._session = session
        self._access = session.get(Access)
        self._command = command
        self._call_id = call_id or new_id("command")
        self._agent = agent
        self._network = network
        self._lock = lock
        self._grant: Review | None = None  # the answer that opened the public hosts
        self._approved: set[str] = set()  # asked about by name
        self._approved_private: set[str] = set()
        self._waiters = 0
        self._waited = 0.0
        self._waiting_since = 0.0

    @property
    def waiting(self) -> bool:
        """Whether the command is held up by a question."""
        return self._waiters > 0

    @property
    def waited_seconds(self) -> float:
        """For how long questions have held it up, in all."""
        return self._waited + (time.monotonic() - self._waiting_since if self.waiting else 0)

    async def allow_host(self, host: str, port: int) -> list[Address]:
        """The addresses to connect to; none if it was not found. Raises `RefusedError`.

        The name is allowed before it is looked up, since a look-up can itself carry a secret out.
        """
        if self._is_literal(host):  # nothing is looked up, so one question can say all
            found = await self._look_up(host, port)
            if not addresses.all_public(found):
                await self._allow_private(host, port, found)
                return found
        await self._allow_name(host, port)
        found = await self._look_up(host, port)
        if not addresses.all_public(found):
            await self._allow_private(host, port, found)
        if host not in self._approved_private:  # that answer says itself how long it lasts
            await self._keep(host, port)
        return found

    async def allow_local_port(self, port: int) -> None:
        """For a port on the user's own loopback. Raises `RefusedError`."""
        summary = f"The command wants to reach port {port} on this machine, outside the sandbox."
        await self._require(
            f"{LOCALHOST}:{port}",
            (LOCALHOST, port),
            lambda: self._by_rules(LOCALHOST, port),
            summary,
            self._approved_private,
        )

    async def _allow_name(self, host: str, port: int) -> None:
        def settled() -> bool:
            by_grant = self._grant is not None and not self._asking_rule(host, port)
            return self._by_rules(host, port) or by_grant

        summary = _first_question(host, port)
        await self._require(host, (host, port), settled, summary, self._approved)

    async def _allow_private(self, host: str, port: int, found: list[Address]) -> None:
        """As for `web_fetch`, only a rule with the exact name opens a host that is not public."""
        proxied = any(addresses.users_proxy(s, f"{host}:{port}", found) for s in ("http", "https"))
        if not found and (self._grant or not proxied):
            return  # the question said so, or there is nothing to connect to
        stands_in = addresses.all_stand_ins(found) and not self._is_literal(host)

        def settled() -> bool:
            if stands_in and self._grant:
                return True
            allowing = self._rules(host, port, "allow")
            named = self._network() or any(names_exactly(rule, host) for rule in allowing)
            return self._by_rules(host, port) and bool(named)

        if stands_in:  # a broad rule does not open it, but one answer is enough for all such hosts
            summary = _first_question(host, port)
            await self._require(host, (host, port), settled, summary, self._approved)
            return
        where = f"at the private address {found[0]}" if found else "known only to your proxy"
        summary = f"The command wants to reach {host}, port {port}, which is {where}."
        await self._require(host, (host, port), settled, summary, self._approved_private)

    async def _look_up(self, host: str, port: int) -> list[Address]:
        try:
            found = await addresses.addresses_of(host)
        except ForbiddenAddressError as error:
            raise self._refusal(host, f"{error} No rule opens that.") from error
        for address in map(addresses.unwrapped, found):
            self._check_denials(LOCALHOST if address.is_loopback else str(address), port, host)
        return found

    async def _require(
        self,
        pattern: str,
        place: tuple[str, int],
        settled: Callable[[], bool],
        summary: str,
        approved: set[str],
    ) -> None:
        """Return if it is `settled` or among the `approved`, and else ask."""

        def decided() -> bool:
            self._check_denials(*place, pattern)
            if pattern in approved or settled():
                return True
            if pattern in self.refusals or len(self.refusals) >= MAX_REFUSALS:
                raise self._refusal(pattern, "The command has had too many hosts refused.")
            return False

        if decided():
            return
        with self._held_up():
            async with self._lock:
                if decided():
                    return
                risk: Risk = "high" if approved is self._approved_private else "medium"
                review = await self._ask(pattern, place, summary, risk)
                approved.add(pattern)
                if risk == "medium":
                    self._grant = self._grant or review

    async def _ask(self, pattern: str, place: tuple[str, int], summary: str, risk: Risk) -> Review:
        rule = _rule_text(pattern, place[0])
        flag = f"--allow {shlex.quote(rule)}"
        details = {"flag": flag, "rule": rule, "rules": [rule], "session": True}
        if asking := self._asking_rule(*place):  # no allow rule outranks it
            details = {"flag": ""}
            summary += f" It needs approval, by {asking}."
        payload = {"host": place[0], "port": place[1], "command": questions.shown(self._command)}
        request = ReviewRequest.about(self._call_id, "network", payload, summary, risk, details)
        session = self._session
        review = await questions.ask(session, request, self._agent)
        if review and review.decision == "approve":
            return review
        remedy = "" if asking else f" The user can allow it with {flag}."
        if review is None or not session.options.interactive:
            session.warn(f"The sandbox kept a command from reaching {pattern}.{remedy}")
        why = (review.comment or "The user declined.") if review else "Nobody is here to ask."
        why = why.removeprefix(summary).strip()
        raise self._refusal(pattern, why if flag in why else f"{why}{remedy}")

    async def _keep(self, host: str, port: int) -> None:
        """Save a host that was reached on the strength of "this session" or "always"."""
        grant = self._grant
        lasting = grant is not None and (grant.always or grant.for_session)
        if grant is None or not lasting or self._rules(host, port, "allow"):
            return
        rule = _rule_text(host, host)
        if problem := await self._access.grant("allow", [rule], save=grant.always):
            self._session.warn(f"{rule} is allowed only until Treadle exits: {problem}")
        elif grant.always:
            self._session.publish(Notice(f"Saved the allow rule {rule}.", agent=self._agent))

    def _by_rules(self, host: str, port: int) -> bool:
        allowed = self._network() or self._rules(host, port, "allow")
        return bool(allowed) and not self._asking_rule(host, port)

    def _asking_rule(self, host: str, port: int) -> Rule | None:
        rules = [] if self._session.mode == "yolo" else self._rules(host, port, "ask")
        return next(iter(rules), None)

    def _check_denials(self, host: str, port: int, pattern: str) -> None:
        if self._network() is False:
            raise self._refusal(pattern, "The setting sandbox.network is false.")
        for rule in self._rules(host, port, "deny"):
            raise self._refusal(pattern, f"It is forbidden by {rule}.")

    def _rules(self, host: str, port: int, effect: Effect) -> Sequence[Rule]:
        return rules_for_host(self._access.rules, host, port, effect)

    def _refusal(self, pattern: str, why: str) -> RefusedError:
        text = f"The sandbox refused the connection to {pattern}. {why}"
        if pattern not in self.refusals and len(self.refusals) < MAX_REFUSALS:
            self.refusals[pattern] = text
            self.notes.append(text)
        return RefusedError(self.refusals.get(pattern, text))

    @contextlib.contextmanager
    def _held_up(self) -> Iterator[None]:
        self._waiters += 1
        if self._waiters == 1:
            self._waiting_since = time.monotonic()
            self.on_wait(True)
        try:
            yield
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._waited += time.monotonic() - self._waiting_since
                self.on_wait(False)

    @staticmethod
    def _is_literal(host: str) -> bool:
        with contextlib.suppress(ValueError):
            return bool(ip_address(host))
        return False


def _first_question(host: str, port: int) -> str:
    """It says all that a yes opens, since no name is looked up before the answer."""
    import urllib.request

    proxied = urllib.request.getproxies_environment().keys() & {"http", "https", "all"}
    return (
        f"The command wants to reach {host}, port {port}. It stays in the sandbox, and can then "
        "reach any other public host that it needs, "
        + ("any that only your proxy can find, " if proxied else "")
        + "and any name that leads to 198.18.0.0/15 or a documentation range, as all do behind an "
        "intercepting proxy."
    )


def _rule_text(pattern: str, host: str) -> str:
    return f"network([{host}])" if ":" in host else f"network({pattern})"
