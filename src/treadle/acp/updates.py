"""Telling the editor what happens: events and stored messages become session updates."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from acp import schema
from msgspec import Struct

from treadle.acp import calls, settings
from treadle.coder import CodingSession, SessionChanged
from treadle.coder.todo import SECTION as TODO
from treadle.coder.until import AttemptEnd
from treadle.llm import Event, Image, Json, Message, Text, Thinking, ToolResult, ToolUse, new_id
from treadle.llm.text import strip_controls
from treadle.runner import events
from treadle.tools import CallView

#: Each update replaces a call's whole output, so live output is sent rarely, and only its end.
PROGRESS_SECONDS = 0.2
PROGRESS_CHARACTERS = 8000
#: An editor keeps its own list of sessions, and one of them cannot turn into another.
EDITORS_OWN = ("new", "fork", "resume")


class _OpenCall(Struct):
    agent: str | None
    path: str | None
    output: str = ""
    shown_at: float = float("-inf")


class Updates:
    """Turns a session's events into the protocol's updates, and passes each to `send`."""

    def __init__(
        self, session: CodingSession, send: Callable[[Any], None], shows_notices: bool
    ) -> None:
        self._session = session
        self._send = send
        self._shows_notices = shows_notices
        self._calls: dict[str, _OpenCall] = {}
        self._streamed = False  # some text of the current reply
        self._mid_text = False  # the last thing that the editor shows is text of ours
        self._mode = session.mode
        self._commands: list[str] = []

    def on_event(self, event: Event) -> None:
        """Show one event."""
        match event:
            case events.ToolStart():
                self.show_call(
                    event.id, event.name, event.input, event.agent, "in_progress", event.view
                )
            case events.ToolProgress():
                self._show_progress(event.id, event.text)
            case events.ToolEnd():
                self.end_call(event.id, event.output, event.is_error, event.details)
            case events.Notice():
                text = f"[{event.agent}] {event.text}" if event.agent else event.text
                self.notify(text, warning=event.kind != "info")
            case events.Done() | events.TaskDone():
                self._end_open_calls(event.agent)
                self.show_commands()
            case _ if not event.agent:  # a child's words reach the person through its parent
                self._on_main_event(event)

    def say(self, text: str) -> None:
        """A paragraph of our own, apart from the model's text before and after it."""
        self._show_text(f"\n\n{text}\n\n" if self._mid_text else f"{text}\n\n")
        self._mid_text = False

    def notify(self, text: str, *, warning: bool = True) -> None:
        """Show a notice, or plain text in an editor that has no notices."""
        text = strip_controls(text).strip()
        if self._shows_notices:
            title, _, rest = text.partition("\n")
            level = "warning" if warning else "info"
            self._send(
                schema.SessionUpdateNotice(severity=level, title=title, description=rest or None)
            )
        else:
            self.say("> " + text.replace("\n", "\n> "))

    def show_commands(self) -> None:
        """Again whenever they have changed, as when an MCP server's prompts arrive."""
        offered = [c for c in self._session.commands.values() if c.name not in EDITORS_OWN]
        if (names := [command.name for command in offered]) == self._commands:
            return
        self._commands = names
        listed = [
            schema.AvailableCommand.model_validate(
                {"name": c.name, "description": c.description}
                | ({"input": {"hint": c.hint}} if c.hint else {})
            )
            for c in offered
        ]
        self._send(schema.AvailableCommandsUpdate(available_commands=listed))

    def show_call(
        self,
        call_id: str,
        name: str,
        arguments: Json,
        agent: str | None,
        status: str,
        view: CallView | None = None,
    ) -> Json:
        """Returns the fields that were sent."""
        workspace = self._session.workspace
        view = view or self._session.parts.view_call(name, arguments)
        fields = calls.describe_call(name, view, arguments, workspace, agent)
        fields |= {"tool_call_id": call_id, "status": status}
        known = call_id in self._calls  # from when it was reviewed
        self._send(schema.ToolCallProgress(**fields) if known else schema.ToolCallStart(**fields))
        self._calls[call_id] = _OpenCall(agent, calls.file_of(view, workspace, agent))
        self._mid_text = False
        return fields

    def end_call(self, call_id: str, output: str, failed: bool, details: Json) -> None:
        """Show the result of a call that is on display."""
        if (call := self._calls.pop(call_id, None)) is None:
            return
        content = [calls.markdown(calls.fenced(output))] if output.strip() else []
        if isinstance(diff := details.get("diff"), str) and diff:
            content = calls.diff_content(diff, call.path)
        update = {"status": "failed" if failed else "completed", "content": content}
        self._send(schema.ToolCallProgress.model_validate({"toolCallId": call_id, **update}))
        if "todos" in details and not call.agent:
            self._show_plan(details["todos"])

    def replay(self, messages: Iterable[Message]) -> None:
        """Show a stored history as if it were happening."""
        for message in messages:
            for block in message.blocks:
                match block:
                    case Text(source="user"):
                        self._show_users(schema.TextContentBlock(text=block.text))
                    case Image():
                        picture = {"data": block.data, "mimeType": block.media_type}
                        self._show_users(schema.ImageContentBlock.model_validate(picture))
                    case Text(source="model"):
                        self._show_text(block.text)
                    case Thinking():
                        self._show_thought(block.text)
                    case ToolUse():
                        self.show_call(block.id, block.name, block.input, None, "pending")
                    case ToolResult():
                        self.end_call(block.id, block.output, block.is_error, {})
        conversation = self._session.conversation
        for result in filter(None, conversation.progress.values()):
            self.end_call(result.id, result.output, result.is_error, {})
        if not self._session.busy:
            self._end_open_calls(None)
        if items := conversation.state.get(TODO, {}).get("items"):
            self._show_plan(items)

    def start_exchange(self) -> None:
        """The editor has shown a prompt, so what follows is a new message."""
        self._mid_text = False

    def _on_main_event(self, event: Event) -> None:
        match event:
            case events.RequestStart():
                self._streamed = False
            case events.TextDelta():
                apart = self._mid_text and not self._streamed
                self._show_text(f"\n\n{event.text}" if apart else event.text)
                self._streamed = True
            case events.ThinkingDelta():
                self._show_thought(event.text)
            case events.AssistantMessage() if not self._streamed:
                self._show_text(event.message.text)
            case events.Compacted(messages_before=before, messages_after=after):
                self.notify(f"Compacted {before} messages into {after}.", warning=False)
            case AttemptEnd():
                self._show_attempt(event)
            case SessionChanged():
                self._show_settings()

    def _show_text(self, text: str) -> None:
        if text:
            self._send(schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)))
            self._mid_text = True

    def _show_thought(self, text: str) -> None:
        if text:
            self._send(schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text)))

    def _show_users(self, content: schema.TextContentBlock | schema.ImageContentBlock) -> None:
        self._send(schema.UserMessageChunk(content=content))

    def _show_progress(self, call_id: str, text: str) -> None:
        if call := self._calls.get(call_id):
            call.output = (call.output + text)[-PROGRESS_CHARACTERS:]
            if (now := time.monotonic()) - call.shown_at >= PROGRESS_SECONDS:
                call.shown_at = now
                content = calls.markdown(calls.fenced(call.output))
                self._send(schema.ToolCallProgress(tool_call_id=call_id, content=[content]))

    def _show_attempt(self, attempt: AttemptEnd) -> None:
        call_id = new_id("check")
        self.show_call(call_id, "bash", {"command": attempt.command}, None, "in_progress")
        verdict = "passed" if attempt.passed else "did not pass"
        heading = f"Attempt {attempt.number} of {attempt.attempts}: the check {verdict}."
        self.end_call(call_id, f"{heading}\n{attempt.feedback}", not attempt.passed, {})

    def _show_plan(self, todos: list[Json]) -> None:
        entries = [
            schema.PlanEntry(content=todo["content"], status=todo["status"], priority="medium")
            for todo in todos
        ]
        self._send(schema.AgentPlanUpdate(entries=entries))

    def _show_settings(self) -> None:
        if self._mode != self._session.mode:
            self._mode = self._session.mode
            self._send(schema.CurrentModeUpdate(current_mode_id=self._mode))
        self._send(schema.ConfigOptionUpdate(config_options=settings.options(self._session)))

    def _end_open_calls(self, agent: str | None) -> None:
        for call_id in [key for key, call in self._calls.items() if call.agent == agent]:
            self.end_call(call_id, "The turn ended before this call did.", True, {})
