"""Asking the person whether a call may run."""

import asyncio
import json
from collections.abc import Callable

from rich.text import Text

from treadle.coder import Choice
from treadle.coder.plans import approve_in_fresh_context
from treadle.llm import Json
from treadle.llm.text import escape_controls
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.tools import CallView
from treadle.tui.calls import as_text
from treadle.tui.dialogs import Picker, Question, paragraph
from treadle.tui.diffs import diff_rows
from treadle.tui.display import Display
from treadle.tui.lines import INDENT, TAB, Rows, fold, hang, indent, row

STOP_SECONDS = 1.0  # a background child outlasts the turn, and is denied after this
#: The argument that "Edit" opens, where a call has one of these. Otherwise it opens all, as JSON.
_EDITED = ("command", "new_string", "content", "patch", "plan", "url", "query")
_ASKS = "Treadle has a question"
_QUESTIONS = {"execute": "Run this command?", "edit": "Make this edit?"}


class TerminalReviewer(Reviewer):
    """Shows each request as a dialog."""

    def __init__(self, display: Display) -> None:
        self.interrupt: Callable[[], None] = lambda: None
        #: The open session's way to tell what a call is.
        self.view_call: Callable[[str, Json], CallView] = CallView.of_unknown
        self._display = display

    async def review(self, request: ReviewRequest) -> Review:
        """Requests that come together are asked in turn."""
        self._display.bell(_title(request, self.view_call(request.action, request.payload)))
        review = None
        again = False
        while review is None:
            review = await self._ask(request, again)
            again = True
        return review

    async def _ask(self, request: ReviewRequest, again: bool) -> Review | None:
        """None if the person backed out of a follow-up question."""
        if "question" in request.details:
            return await self._answer(request, again)
        colour = "bad" if request.risk == "high" else "warn"
        view = self.view_call(request.action, request.payload)
        picker = Picker(
            self._display,
            _title(request, view),
            _choices(request),
            lambda width: _body(request, view, width),
            back="deny and stop",
            colour="accent" if "plan" in request.details else colour,
        )
        picker.armed = again
        picker.urgent = True
        match await self._display.ask(picker, first=again):
            case "once":
                return request.approve()
            case "always":
                return request.approve(always=True)
            case "session":
                return request.approve(for_session=True)
            case "fresh":
                return approve_in_fresh_context(request)
            case "note":
                what = paragraph("Say what it should keep in mind as it works.", "muted")
                question = Question(self._display, "Approve with a note", what)
                note = await self._display.ask(question, first=True)
                return None if note is None else request.approve(note.strip())
            case "edit":
                return await self._edit(request)
            case "deny":
                why = paragraph("Say what it should do instead, or leave this empty.", "muted")
                question = Question(self._display, "Deny", why)
                reason = await self._display.ask(question, first=True)
                return None if reason is None else request.deny(reason.strip())
        # An answer given at once would let the turn start its next call before the stop lands.
        self.interrupt()
        await asyncio.sleep(STOP_SECONDS)
        return request.deny()

    async def _answer(self, request: ReviewRequest, again: bool) -> Review | None:
        """For the model's own question. None if the person went back to its choices."""
        choices: list[str] = request.details["choices"]
        body = paragraph(escape_controls(request.details["question"]))
        listed = [Choice(str(n), escape_controls(text)) for n, text in enumerate(choices)]
        listed.append(Choice("own", "Answer in your own words"))
        picker = Picker(self._display, _ASKS, listed, body, back="skip")
        picker.armed = again
        picker.urgent = True
        chosen = await self._display.ask(picker, first=again)
        if chosen != "own":
            return request.deny() if chosen is None else request.approve(choices[int(chosen)])
        answer = await self._display.ask(Question(self._display, _ASKS, body), first=True)
        return None if answer is None else request.approve(answer.strip())

    async def _edit(self, request: ReviewRequest) -> Review | None:
        payload = request.payload
        problem = ""
        key = next((key for key in _EDITED if _is_plain(payload.get(key))), None)
        text: str | None = payload[key] if key else json.dumps(payload, indent=2)
        while True:
            title = f"Edit the {key.replace('_', ' ') if key else 'arguments'}"
            question = Question(self._display, title, paragraph(problem, "bad"), text=text or "")
            if (text := await self._display.ask(question, first=True)) is None:
                return None
            try:
                return request.edit({key: text} if key else _patch(text, payload))
            except ValueError as error:
                problem = f"That cannot be used: {error}"


def _is_plain(value: object) -> bool:
    """Text with control characters is edited as JSON, where they can be seen."""
    return isinstance(value, str) and escape_controls(value) == value


def _patch(text: str, payload: Json) -> Json:
    edited = json.loads(text)
    if not isinstance(edited, dict):
        raise ValueError("the arguments must be a JSON object")
    if missing := payload.keys() - edited.keys():
        raise ValueError(f"an argument can be changed but not removed: {', '.join(missing)}")
    return {key: value for key, value in edited.items() if payload.get(key, ...) != value}


def _title(request: ReviewRequest, view: CallView) -> str:
    title = _QUESTIONS.get(view.kind) or f"Allow {escape_controls(view.title)}?"
    title = "Write this file?" if view.kind == "edit" and "content" in request.payload else title
    title = "Carry out this plan?" if "plan" in request.details else title
    if _is_about_network(request):
        title = f"Let this command reach {escape_controls(str(request.payload['host']))}?"
    title = _ASKS if "question" in request.details else title
    return f"{request.agent}: {title}" if request.agent else title


def _choices(request: ReviewRequest) -> list[Choice]:
    if "plan" in request.details:
        return [
            Choice("once", "Approve"),
            Choice("note", "Approve, with a note"),
            Choice("edit", "Edit, then approve"),
            Choice("fresh", "Approve, and start from a fresh context"),
            Choice("deny", "Keep planning, and say what to change"),
        ]
    is_network = _is_about_network(request)
    choices = [Choice("once", "Allow for this command" if is_network else "Allow once")]
    if request.details.get("session"):
        choices.append(Choice("session", "Allow for this session"))
    if rule := request.details.get("rule"):
        choices.append(Choice("always", "Always allow here", f"saves {escape_controls(rule)}"))
    if not is_network and request.action != "checkout":  # there the command has started already
        choices.append(Choice("edit", "Edit first"))
    return [*choices, Choice("deny", "Deny, with a reason")]


def _is_about_network(request: ReviewRequest) -> bool:
    """The sandbox asks this while a command runs. It is about no tool's call."""
    return request.action == "network" and request.payload.keys() == {"host", "port", "command"}


def _body(request: ReviewRequest, view: CallView, width: int) -> Rows:
    details = request.details
    arguments = dict(request.payload)
    rows: Rows = []
    if "plan" in details:
        from treadle.tui.streaming import markdown_rows

        return indent(markdown_rows(details["plan"], width - len(INDENT)))
    if "diff" in details:
        rows = diff_rows(details["diff"], width, names=True)
        arguments = {}
    elif _is_about_network(request):
        rows = _exactly(("$ ", "muted"), arguments["command"], width, "bash")
        arguments = {}
    elif view.kind == "execute" and isinstance(arguments.get("command"), str):
        rows = _exactly(("$ ", "muted"), arguments.pop("command"), width, "bash")
    for key, value in arguments.items():
        rows += _exactly((f"{escape_controls(key)}: ", "muted"), as_text(value), width)
    return [*rows, Text(), *paragraph(escape_controls(request.summary), "muted")(width)]


def _exactly(label: tuple[str, str], text: str, width: int, language: str = "") -> Rows:
    """Every character, with a mark where a row only continues the one above."""
    from treadle.tui.highlight import highlight

    first, *others = highlight(escape_controls(text).replace("\t", TAB).split("\n"), language)
    rows = []
    for line in (row(label, first), *indent(others)):
        start, *rest = fold(line, width - 4)
        rows += hang(INDENT, [start, *rest], ("  ↪ ", "rule"))
    return rows
