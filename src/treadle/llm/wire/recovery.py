"""Finding what a server objects to in a request that it rejects, and doing without it.

Where the error's words point to something, that is tried first. Otherwise each optional part of
the request is left out in turn, from the least missed to the most, and then they are given up one
on top of another. A rejection costs nothing, and only a change that helped is remembered.
A request has one search, however often it is retried, so searches and retries add up and never
multiply.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.llm.failures import REFUSES_TOOLS, ServerError
from treadle.llm.history import Rules
from treadle.llm.messages import File, Image, Message, ToolResult
from treadle.llm.profiles import USUAL_OUTPUT_TOKENS, Profile
from treadle.llm.provider import Effort, Request

SAFE_IMAGE_SIDE = 2000  # pixels; Anthropic's limit for a request with many images
SERVER_ERRORS_BEFORE_IMAGES = 3

_REJECTIONS = (400, 415, 422)
_BAD_THINKING = (
    r"signature|bound to a different|encrypted.content|of type 'reasoning'|item with id"
    r"|thinking.{0,40} cannot be modified"
)
_BAD_IMAGE = r"image|vision|multi-?modal|inline_?data"
_BAD_LIMIT = r"max_?(completion_|output_?|new_)?tokens|output tokens per"
_LARGEST_LIMIT = r"(?:\d > |or equal to `?|at most |<= |\[1, ?|maximum value of |limit )(\d{3,})"
_MILDER: dict[Effort, Effort] = {"max": "xhigh", "xhigh": "high", "minimal": "low", "none": "low"}
_SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_?p",
    "seed": "seed",
    "stop": r"\bstop",
    "forced_tool": r"tool_?choice|function_?calling_?config",
    "hosted_tools": r"web_search|google_?search",
}

#: Gives a value that differs for any two forms of a request that differ on the wire.
Fingerprint = Callable[[Request, Profile, Rules], object]


class Remedy(Struct, frozen=True):
    """One change to a request."""

    words: str  # completes "Trying again ..."
    hint: str  # a pattern for the errors that point to it
    profile: dict[str, Any] = {}
    rules: dict[str, Any] = {}
    adds: bool = False  # it sends something new, so it is only ever tried alone

    def applied_to(self, profile: Profile) -> Profile:
        """`lacks` and `efforts` are added to, as in the table of profiles."""
        growing = self.profile.keys() & {"lacks", "efforts"}
        added = {name: getattr(profile, name) | self.profile[name] for name in growing}
        return replace(profile, **self.profile | added)


class Recovery:
    """The search for a form of one request that its server accepts."""

    def __init__(
        self,
        request: Request,
        profile: Profile,
        rules: Rules,
        fingerprint: Fingerprint,
        accepted: tuple[Request, Profile] | None,
    ) -> None:
        """`accepted` is an earlier request that worked, so its options are not suspected."""
        self.profile = profile
        self.rules = rules
        self.change = ""  # the latest, in words that complete "Trying again ..."
        self.was_hinted = False  # whether the error pointed to that change
        self.is_cut_short = False  # that change met another failure, and is yet to be judged
        self._request = request
        self._first_rules = rules
        self._fingerprint = fingerprint
        self._accepted = accepted
        self._sent: set[object] = set()
        self._tried: set[str] = set()
        self._base = profile, rules  # with the changes that are to stay for the next try
        self._helped: list[Remedy] = []
        self._latest: Remedy | None = None
        self._is_adding_up = False  # each change has been tried alone
        self._complaint = ""
        self._first_status: int | None = None

    def is_for(self, request: Request, error: ServerError) -> bool:
        """Whether this is the search for that request, which is being refused as it was before."""
        return error.status == self._first_status and request == self._request

    def improve(self, profile: Profile) -> Profile:
        """After a success: `profile`, with the changes that the server turned out to need."""
        for remedy in filter(None, (*self._helped, self._latest)):
            profile = remedy.applied_to(profile)
        return profile

    def advance(self, error: ServerError) -> bool:
        """Change `profile` or `rules` for another try. False if nothing is left to try."""
        if self._latest is None:
            self._first_status = error.status
            self._sent.add(self._fingerprint(self._request, *self._base))
        elif self.was_hinted and error.said != self._complaint:
            self._helped.append(self._latest)
            self._base = self.profile, self.rules
        elif self._is_adding_up:
            self._base = self.profile, self.rules
        self._complaint = error.said
        if self._choose(error):
            return True
        if self._is_adding_up:
            return False
        self._is_adding_up = True
        self._tried.clear()
        return self._choose(error)

    def _choose(self, error: ServerError) -> bool:
        remedies = [each for each in self._remedies(error) if each.words not in self._tried]
        hinted = [each for each in remedies if _points_to(error, each)]
        # A 404 or a 500 is rarely about an option, but may be how a server meets an image.
        suspects = [r for r in remedies if error.status in _REJECTIONS or r.hint == _BAD_IMAGE]
        guessed = [remedy for remedy in suspects if remedy not in hinted]
        for remedy in hinted + guessed:
            is_guess = remedy not in hinted
            if (remedy.adds and self._is_adding_up) or (is_guess and self._is_proven(remedy)):
                continue
            self._tried.add(remedy.words)
            profile = remedy.applied_to(self._base[0])
            rules = replace(self._base[1], **remedy.rules)
            form = self._fingerprint(self._request, profile, rules)
            if form not in self._sent:
                self._sent.add(form)
                self.profile = profile
                self.rules = rules
                self.change = remedy.words
                self.was_hinted = not is_guess
                self._latest = remedy
                return True
            if self._is_adding_up and form != self._fingerprint(self._request, *self._base):
                self._base = profile, rules  # it failed alone, and the rest go on top of it
        return False

    def _remedies(self, error: ServerError) -> Iterator[Remedy]:
        if error.kind == "bad_request":
            yield from _option_remedies(error, self._request, self._base[0])
            count = len(self._request.messages)
            yield Remedy(
                "without its earlier reasoning", _BAD_THINKING, rules={"thinking_from": count}
            )
        yield from _media_remedies(error, self._request.messages, self._first_rules)

    def _is_proven(self, remedy: Remedy) -> bool:
        if self._accepted is None or not remedy.profile:
            return False
        request, profile = self._accepted
        forms = (profile, remedy.applied_to(profile))
        return len({self._fingerprint(request, each, self._first_rules) for each in forms}) > 1


def may_recover(error: ServerError, request: Request, server_errors: int) -> bool:
    """Whether another form of the request could be accepted."""
    if error.final or error.retries:
        return False
    if error.kind == "bad_request":
        is_rejection = error.status in (*_REJECTIONS, 404, 413, 429, 500, 501)
        return is_rejection and not (request.tools and error.mentions(REFUSES_TOOLS))
    # A server that cannot read images may simply crash on them.
    return error.kind == "overload" and server_errors >= SERVER_ERRORS_BEFORE_IMAGES


def _points_to(error: ServerError, remedy: Remedy) -> bool:
    codes = " ".join(re.findall(r'"(?:code|error_code|param)":\s*"([^"]*)', error.raw))
    return re.search(remedy.hint, f"{error.said} {codes}") is not None


def _option_remedies(error: ServerError, request: Request, profile: Profile) -> Iterator[Remedy]:
    yield Remedy("without eager tool streaming", "eager_input|tool_stream", {"eager_tools": False})
    yield Remedy(
        "without a cache key",
        "prompt_cache_key|session_id",
        {"cache_field": None, "cache_headers": ()},
    )
    yield Remedy(
        "with the first API version", r"anthropic.version", {"api_version": profile.old_api_version}
    )
    yield Remedy(
        "without stream_options", "stream_options|include_usage", {"stream_options": False}
    )
    yield Remedy("without the search's sources", r"sources|\binclude\b", {"search_sources": False})
    yield from _reasoning_remedies(profile)
    yield Remedy(
        "without the schema mode",
        r"response_format|json_?schema|text\.format|output_config\.format|grammar",
        {"schema_mode": "none"},
    )
    yield Remedy("with JSON tools only", r"\bcustom\b(?!\.)", {"freeform_tools": False})
    yield from _limit_remedies(error, profile)
    yield Remedy("without cache marks", "cache_control", {"cache_marks": False})
    for name, hint in _SETTINGS.items():
        yield Remedy(
            f"without {name.replace('forced_tool', 'tool_choice')}", hint, {"lacks": {name}}
        )
    if request.effort and (effort := profile.efforts.get(request.effort, request.effort)):
        hint = "effort|thinking|reasoning"
        if (milder := _MILDER.get(effort)) and error.mentions(rf"\b{effort}\b|disabled"):
            yield Remedy(f"with effort {milder}", hint, {"efforts": {request.effort: milder}})
        if not error.mentions(_BAD_THINKING):
            words = "with the model's default effort"
            yield Remedy(words, hint, {"efforts": {request.effort: None}})
    # PDFs then go as text. Audio cannot, and stays.
    files = frozenset(kind for kind in profile.files if kind != "application/pdf")
    yield Remedy("with PDFs as text", r"\bpdf|document|\bfile", {"files": files})


def _reasoning_remedies(profile: Profile) -> Iterator[Remedy]:
    # OpenAI gives summaries only to verified organisations.
    hint = r"reasoning.summar|display|adaptive"
    yield Remedy("without a summary of its reasoning", hint, {"summaries": False})
    if profile.thinking == "adaptive":
        older = {"thinking": "budget", "thinks_by_default": False}
        yield Remedy("with a thinking budget", "adaptive|output_config.effort", older, adds=True)
    yield Remedy(
        "without reasoning options",
        r"encrypted.content is not supported|\Winclude\W",
        {"encrypted_reasoning": False, "summaries": False, "thinks_by_default": False},
    )
    yield Remedy(  # Gemini, behind a gateway
        "with stand-in signatures", "missing a thought.signature", {"signed_calls": True}, adds=True
    )
    field = r"reasoning_content|(messages|assistant).*\breasoning\b"
    wanted = r"must be passed|missing|required"
    yield Remedy(
        "with reasoning on every message",
        rf"^(?=.*({field}))(?=.*({wanted}))",
        {"replay_reasoning": "required"},
        adds=True,
    )
    yield Remedy("without replayed reasoning", field, {"replay_reasoning": "never"})


def _limit_remedies(error: ServerError, profile: Profile) -> Iterator[Remedy]:
    if error.mentions(_BAD_LIMIT) and (largest := re.search(_LARGEST_LIMIT, error.said)):
        ceiling = {"output_ceiling": int(largest[1])}
        yield Remedy(f"with an output limit of {int(largest[1]):,}", _BAD_LIMIT, ceiling)
    other = "max_completion_tokens" if profile.limit_field == "max_tokens" else "max_tokens"
    unknown = rf"(unsupported|unknown|unrecognized|extra).*{profile.limit_field}"
    unknown += rf"|{profile.limit_field}.*(not (permitted|allowed|supported)|unsupported)"
    yield Remedy("with the other name for its limit", unknown, {"limit_field": other}, adds=True)
    sizes = (USUAL_OUTPUT_TOKENS, 16_384, 8192, 4096)
    for size in sizes if error.mentions(_BAD_LIMIT) else sizes[::2]:
        if size < (profile.output_ceiling or size + 1):
            yield Remedy(f"with an output limit of {size:,}", _BAD_LIMIT, {"output_ceiling": size})


def _media_remedies(
    error: ServerError, messages: Sequence[Message], rules: Rules
) -> Iterator[Remedy]:
    """Each replaces the one before. Reasoning is bound to its prefix, and goes if that does."""
    last = len(messages) - 1
    found = {index for index, message in enumerate(messages) if _has_media(message, index == last)}
    found -= rules.without_media
    if not found:
        return
    replies = (index for index in range(last, -1, -1) if messages[index].role == "assistant")
    last_reply = next(replies, -1)
    earlier = {index for index in found if index < last_reply}

    def dropping(words: str, indexes: set[int], side: int | None = None) -> Remedy:
        changes_prefix = bool(earlier and side) or bool(indexes & earlier)
        changes = {
            "without_media": rules.without_media | indexes,
            "max_image_side": side or rules.max_image_side,
            "thinking_from": len(messages) if changes_prefix else rules.thinking_from,
        }
        return Remedy(words, _BAD_IMAGE, rules=changes)

    named = re.search(r'"max_side_length_pixels":\s*(\d+)', error.raw)
    yield dropping("with smaller images", set(), int(named[1]) if named else SAFE_IMAGE_SIDE)
    if earlier and earlier != found:
        yield dropping("without its earlier images", earlier)
        yield dropping("without the latest images", found - earlier)
    yield dropping("without images", found)


def _has_media(message: Message, is_last: bool) -> bool:
    """A recording in the last message is what the user is asking about, so it is never dropped."""
    for block in message.blocks:
        if isinstance(block, Image | File) and (not is_last or "image/" in block.media_type):
            return True
        if isinstance(block, ToolResult) and block.images:
            return True
    return False
