"""Trying a real model on the things that an agent depends on, for `treadle doctor --live`."""

import base64
import os
import re
import struct
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from treadle.errors import TreadleError
from treadle.llm.catalog import cost_of
from treadle.llm.config import ModelConfig, ProviderConfig
from treadle.llm.endpoint import resolve
from treadle.llm.events import Event, Notice, TextDelta
from treadle.llm.failures import without_secrets
from treadle.llm.messages import Image, Message, Text, Thinking, ToolResult, ToolSpec, new_id
from treadle.llm.models import connect
from treadle.llm.names import split_spec
from treadle.llm.presets import PRESETS
from treadle.llm.provider import ProviderError, Reply, Request
from treadle.llm.usage import Usage

#: About what the checks use. Writing the cached prompt, and the long file, are most of it.
EXPECTED_USAGE = Usage(2500, 4500, cache_read_tokens=6000, cache_write_tokens=6000)
LONG_FILE_LINES = 1200  # at two tokens or more a line, past the 2,048 at which some hosts stop
SHORT_REPLY_TOKENS = 2000  # with the next, bounds the cost of a model that does not stop
LONG_REPLY_TOKENS = 8000
CACHED_LINES = 450  # about 6,000 tokens; some models cache no prompt under 4,096
CACHE_TRIES = 3  # a cache that needs no marks may miss now and then
HELD_BACK_SECONDS = 1.0  # a wait this long, and then everything at once, is not streaming

_COLOURS = {"red": (220, 0, 0), "green": (0, 160, 0), "blue": (0, 0, 220), "yellow": (250, 230, 0)}
_LOOK_UP = ToolSpec(
    "look_up",
    "Give the code number of one city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_WRITE = ToolSpec(
    "write",
    "Write a file.",
    {"type": "object", "properties": {"content": {"type": "string"}}, "required": ["content"]},
)

Outcome = Literal["pass", "FAIL", "skip"]


class Finding(Struct, frozen=True):
    """The result of one check. It holds no key, account number or private address."""

    name: str
    outcome: Outcome
    detail: str
    notices: tuple[str, ...] = ()  # retries and warnings on the way


class LiveCheck:
    """Checks of one model, by the same path that an agent's requests take. Raises `ConfigError`."""

    def __init__(
        self,
        model: str,
        providers: Mapping[str, ProviderConfig] | None = None,
        models: Mapping[str, ModelConfig] | None = None,
    ) -> None:
        self._provider = connect(model, providers=providers, models=models)
        self._endpoint = resolve(*split_spec(model, providers or {}), providers or {}, models or {})
        #: What the checks have used so far.
        self.usage = Usage()
        self._notices: list[str] = []
        self._delta_times: list[float] = []
        self._conversation = ""

    @property
    def subject(self) -> str:
        """The model, its protocol and the kind of server, with nothing private."""
        endpoint = self._endpoint
        where = "the vendor's own address" if endpoint.hosted else "an address of the user's"
        return self._redacted(f"{endpoint.name} ({endpoint.type} protocol, at {where})")

    async def expected_cost(self) -> float | None:
        """About what `run` will cost, in US dollars. None if the model has no known price."""
        price = (await self._provider.info()).price
        return cost_of(EXPECTED_USAGE, price) if price else None

    async def run(self) -> AsyncIterator[Finding]:
        """Each check's result as it ends. If the model cannot be reached, the rest are skipped."""
        checks: dict[str, Callable[[], Awaitable[tuple[Outcome, str]]]] = {
            "streaming": self._streaming,
            "parallel calls": self._parallel_calls,
            "image": self._image,
            "reasoning replay": self._reasoning_replay,
            "cache hit": self._cache_hit,
            "long write": self._long_write,
        }
        is_reachable = True
        for name, check in checks.items():
            self._notices = []
            self._conversation = new_id("conv")
            try:
                outcome, detail = await check() if is_reachable else ("skip", "not tried")
            except TreadleError as error:
                outcome = "FAIL"
                detail = str(error)
                is_lasting = not isinstance(error, ProviderError) or error.kind in ("auth", "quota")
                is_reachable = not is_lasting and name != "streaming"
            notices = tuple(map(self._redacted, self._notices))
            yield Finding(name, outcome, self._redacted(detail), notices)

    async def _streaming(self) -> tuple[Outcome, str]:
        started = time.monotonic()
        reply = await self._ask(Message.user("Count from one to thirty in words, on one line."))
        times = self._delta_times
        if not reply.message.text.strip():
            return "FAIL", f"the reply has no text (it ended with {reply.stop})"
        if len(times) < 2:
            return "FAIL", "the reply came in one piece: something on the way does not stream"
        wait = times[0] - started
        if wait > HELD_BACK_SECONDS and times[-1] - times[0] < wait / 200:
            return "FAIL", f"the reply came all at once after {wait:.1f} s: a proxy holds it back"
        if not reply.usage.total_tokens:
            return "FAIL", "no token counts came, so neither cost nor the window can be followed"
        return "pass", f"{len(times)} pieces, the first after {wait:.1f} s"

    async def _parallel_calls(self) -> tuple[Outcome, str]:
        prompt = Message.user(
            "Look up Oslo and Lima. Make both calls at once, in this one reply. "
            "Then tell me both numbers."
        )
        first = await self._ask(prompt, tools=[_LOOK_UP])
        calls = first.message.calls
        cities = sorted(str(call.input.get("city")).lower()[:4] for call in calls)
        if cities != ["lima", "oslo"] or any(call.cut_off for call in calls):
            sent = [call.malformed or call.input for call in calls]
            return "FAIL", f"expected a call for each of two cities, and got {sent}"
        numbers = {call.id: _random_number() for call in calls}
        results = Message("user", tuple(ToolResult(*each) for each in numbers.items()))
        second = await self._ask(prompt, first.message, results, tools=[_LOOK_UP])
        if not all(number in second.message.text.replace(",", "") for number in numbers.values()):
            return "FAIL", "the answer lacks one of the results, which may not have reached it"
        return "pass", "two calls in one reply, and both results were read"

    async def _image(self) -> tuple[Outcome, str]:
        from random import sample

        left, right = sample(list(_COLOURS), 2)
        question = Text("Name the colour of the left half, then of the right half. Two words only.")
        reply = await self._ask(Message("user", (_two_colours(left, right), question)))
        if any("without images" in notice for notice in self._notices):
            return "FAIL", "the server refused the image: this model may read only text"
        named = re.findall("|".join(_COLOURS), reply.message.text.lower())
        if list(dict.fromkeys(named)) != [left, right]:
            return "FAIL", f"it is {left} and {right}, and the model saw {named or 'no colours'}"
        return "pass", "the model named both of its colours"

    async def _reasoning_replay(self) -> tuple[Outcome, str]:
        prompt = Message.user(
            "Of the capitals of Peru, Norway and Kenya, work out which is nearest the equator. "
            "Look up only that city, and then tell me its number."
        )
        options: dict[str, Any] = {"tools": [_LOOK_UP], "effort": "medium"}
        first = (await self._ask(prompt, **options)).message
        if not first.calls:
            return "FAIL", "the model made no call, so there was nothing to send back"
        has_thinking = any(isinstance(block, Thinking) for block in first.blocks)
        is_signed = any("thoughtSignature" in (call.vendor or {}) for call in first.calls)
        if not (has_thinking or is_signed):
            return "skip", "the model sent no reasoning"
        results = tuple(ToolResult(call.id, _random_number()) for call in first.calls)
        await self._ask(prompt, first, Message("user", results), **options)
        if any(re.search("without (its earlier|replayed) reasoning", n) for n in self._notices):
            return "FAIL", "the server refused the model's own reasoning when it was sent back"
        return "pass", "the turn after a reasoned call was accepted"

    async def _cache_hit(self) -> tuple[Outcome, str]:
        endpoint = self._endpoint
        if endpoint.type == "ollama":
            return "skip", "Ollama does not report cached tokens"
        lines = (
            f"Shelf {n} of this archive holds {n * 7 % 90} boxes." for n in range(CACHED_LINES)
        )
        system = f"This is archive {self._conversation}.\n" + "\n".join(lines)
        history = [Message.user("Reply with the word OK.")]
        reply = await self._ask(*history, system=system)
        for _ in range(CACHE_TRIES):
            history += [reply.message, history[0]]
            reply = await self._ask(*history, system=system)
            usage = reply.usage
            counts = f"{usage.cache_read_tokens:,} of {usage.prompt_tokens:,} tokens"
            if usage.cache_read_tokens > usage.prompt_tokens / 2:
                return "pass", f"{counts} were read from the cache"
        price = (await self._provider.info()).price
        if not (endpoint.profile.cache_seconds or (price and price.cache_read)):
            return "skip", "no cached tokens were reported, and this model is not known to have any"
        return "FAIL", f"a prompt was sent {CACHE_TRIES + 1} times, and only {counts} were cached"

    async def _long_write(self) -> tuple[Outcome, str]:
        prompt = (
            f"This tests the length of a reply. Call write once, with the numbers from 1 to "
            f"{LONG_FILE_LINES} as the content, one on each line. Leave none out."
        )
        started = time.monotonic()
        endpoint = self._endpoint
        # An agent sends an unknown server no limit, so there the server's own is on trial.
        is_known = endpoint.profile.output_tokens or endpoint.hosted or endpoint.free
        limit = LONG_REPLY_TOKENS if is_known else None
        reply = await self._ask(Message.user(prompt), tools=[_WRITE], limit=limit)
        tokens = f"{reply.usage.output_tokens:,} tokens"
        calls = reply.message.calls
        if reply.stop == "output_tokens" or any(call.cut_off for call in calls):
            return "FAIL", f"the reply was cut off after {tokens}; {reply.detail}".rstrip("; ")
        content = str(calls[0].input.get("content")) if calls else ""
        numbers = [int(number) for number in re.findall(r"\d{1,9}", content)]
        if len(numbers) < LONG_FILE_LINES or any(b != a + 1 for a, b in pairwise(numbers)):
            got = f"{len(numbers):,} of {LONG_FILE_LINES:,} lines"
            return "FAIL", f"{got} arrived, or not in order: the model or the stream dropped some"
        return "pass", f"{tokens} in one call, in {time.monotonic() - started:.0f} s"

    async def _ask(
        self, *messages: Message, limit: int | None = SHORT_REPLY_TOKENS, **options: Any
    ) -> Reply:
        self._delta_times = []
        profile = self._endpoint.profile
        options.setdefault(
            "effort", "low" if profile.summaries or self._endpoint.type == "gemini" else None
        )
        options["max_output_tokens"] = None if "max_output_tokens" in profile.lacks else limit
        request = Request(messages=messages, cache_key=self._conversation, **options)
        reply = await self._provider.complete(request, self._on_event)
        self.usage += reply.usage
        return reply

    async def _on_event(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._delta_times.append(time.monotonic())
        elif isinstance(event, Notice):
            self._notices.append(event.text)
            self._delta_times = [] if event.kind == "retry" else self._delta_times

    def _redacted(self, text: str) -> str:
        """Also hides what would identify a company: its hosts, accounts and projects."""
        endpoint = self._endpoint
        text = without_secrets(endpoint, text)
        if not any(preset.base_url == endpoint.base_url for preset in PRESETS.values()):
            host = re.split("[/:]", endpoint.address)[3]
            text = text.replace(endpoint.address, "<address>").replace(host, "<host>")
        patterns = (
            r"(?<=the proxy )\S+(?= of )",
            r"(?<=projects/)[\w.:-]+",
            r"(?<=:)\d{12}:[^\s,)]+|\b\d{12}\b",  # an AWS account, and the role in it
            r"\borg-\w+|\bsk-[\w*-]+|[\w.+-]+@[\w-]+\.[\w.-]+",
        )
        return re.sub("|".join(patterns), "***", text).replace(os.path.expanduser("~/"), "~/")


def _random_number() -> str:
    return str(100_000 + int.from_bytes(os.urandom(4)) % 900_000)


def _two_colours(left: str, right: str) -> Image:
    """A PNG of 128 by 64 pixels, in two halves."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    row = b"\0" + bytes(_COLOURS[left]) * 64 + bytes(_COLOURS[right]) * 64
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 128, 64, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(row * 64))
    png = b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    return Image("image/png", base64.b64encode(png).decode())
