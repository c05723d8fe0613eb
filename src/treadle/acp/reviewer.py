"""The reviewer that asks through the editor."""

from typing import Any

from acp import Client, RequestError, schema
from pydantic import ValidationError

from treadle.acp import calls
from treadle.acp.outbox import Outbox
from treadle.acp.updates import Updates
from treadle.coder import CodingSession
from treadle.llm.text import escape_controls
from treadle.review import Review, Reviewer, ReviewRequest


class EditorReviewer(Reviewer):
    """Only a choice that was offered allows a call. Any other answer, or none, denies it."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def attach(self, session: CodingSession, updates: Updates, outbox: Outbox) -> None:
        """A session is opened with its reviewer, so these come later, before its first turn."""
        self._session = session
        self._updates = updates
        self._outbox = outbox

    async def review(self, request: ReviewRequest) -> Review:
        call = (request.action, request.payload)
        fields = self._updates.show_call(request.step, *call, request.agent, "pending")
        view = self._session.parts.view_call(*call)
        path = calls.file_of(view, self._session.workspace, request.agent)
        options = _options(request)
        await self._outbox.flush()
        try:
            response = await self._client.request_permission(
                session_id=self._session.id,
                tool_call=schema.ToolCallUpdate(**fields, content=_content(request, path)),
                options=options,
            )
        except (RequestError, ValidationError, OSError):
            return request.deny("the editor could not ask the user.")
        chosen = getattr(response.outcome, "option_id", None)
        if "question" in request.details:
            answers = {f"choice-{n}": text for n, text in enumerate(request.details["choices"])}
            return request.approve(answers[chosen]) if chosen in answers else request.deny()
        kind = next((option.kind for option in options if option.option_id == chosen), None)
        if kind in ("allow_once", "allow_always"):
            return request.approve(always=chosen == "always", for_session=chosen == "session")
        return request.deny()


def _options(request: ReviewRequest) -> list[schema.PermissionOption]:
    if "question" in request.details:
        # An editor offers only buttons, so an answer in other words comes as the next prompt.
        named = [(f"choice-{n}", text) for n, text in enumerate(request.details["choices"])]
        return [
            *(
                schema.PermissionOption(option_id=id, name=escape_controls(text), kind="allow_once")
                for id, text in named
            ),
            schema.PermissionOption(
                option_id="deny", name="Answer in the chat", kind="reject_once"
            ),
        ]
    is_plan = "plan" in request.details
    rule = request.details.get("rule")
    yes, no = ("Approve the plan", "Keep planning") if is_plan else ("Allow", "Deny")
    options = [
        schema.PermissionOption(option_id="allow", name=yes, kind="allow_once"),
        schema.PermissionOption(option_id="deny", name=no, kind="reject_once"),
    ]
    if rule:
        name = f"Always allow {escape_controls(rule)}"
        always = schema.PermissionOption(option_id="always", name=name, kind="allow_always")
        options.insert(1, always)
    if request.details.get("session"):
        name = "Allow for this session"
        options.insert(
            1, schema.PermissionOption(option_id="session", name=name, kind="allow_always")
        )
    return options


def _content(request: ReviewRequest, path: str | None) -> list[Any]:
    if text := request.details.get("plan") or request.details.get("question"):
        return [calls.markdown(text)]
    diff = request.details.get("diff")
    reason = calls.markdown(calls.fenced(escape_controls(request.summary)))
    return [reason, *(calls.diff_content(diff, path) if diff else [])]
