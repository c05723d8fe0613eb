"""`ask_user`: the model puts a question to the person, as a review request.

Front ends know such a request by `question` in its details, with `choices` beside it. They answer
by approving it with the answer as the comment. Denying it means that the person gave none.
"""

from collections.abc import Sequence

from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.review import ReviewRequest
from treadle.runner import ask_reviewer
from treadle.tools import RunContext, Tool, ToolError, ToolOutput, ToolSource, tool

__all__ = ["install"]

MAX_CHOICES = 8
MAX_QUESTION_CHARACTERS = 4000
MAX_CHOICE_CHARACTERS = 400
NOBODY_THERE = "Nobody can answer questions: make sensible choices, and say which you made."


@tool(
    kind="think", read_only=True, parallel=False, title="Question", shows="question", timeout=None
)
async def ask_user(ctx: RunContext, question: str, choices: list[str] | None = None) -> ToolOutput:
    """Ask the user what only they can decide. They may also answer in their own words."""
    offered = list(dict.fromkeys(filter(None, map(str.strip, choices or ()))))
    if not 0 < len(question.strip()) <= MAX_QUESTION_CHARACTERS:
        raise ToolError(f"The question needs 1 to {MAX_QUESTION_CHARACTERS} characters.")
    if len(offered) > MAX_CHOICES or any(len(each) > MAX_CHOICE_CHARACTERS for each in offered):
        raise ToolError(f"Give up to {MAX_CHOICES} choices of {MAX_CHOICE_CHARACTERS} characters.")
    assert ctx.call is not None
    details = {"question": question, "choices": offered}
    request = ReviewRequest.about(
        ctx.call.id, ctx.call.name, ctx.call.input, question, details=details
    )
    if (review := await ask_reviewer(request, ctx)) is None:
        ctx.pause([request])
        return ToolOutput("")
    said = review.comment.strip()
    if review.decision != "deny" and said:
        return ToolOutput(f"The user answered: {said}", summary=said)
    advice = "Ask in your reply and stop, unless a safe choice is plain."
    text = " ".join(filter(None, ["The user gave no answer.", said, advice]))
    return ToolOutput(text, summary="no answer")


class _MainAgentOnly(ToolSource):
    """A subagent reports to the agent that started it, not to the person."""

    async def list_tools(self, ctx: RunContext[Workspace]) -> Sequence[Tool]:
        return [] if ctx.deps.agent else [ask_user]


async def install(session: CodingSession) -> None:
    """Offer the tool if someone is there to answer. Otherwise, tell the model that nobody is."""
    session.parts.declared[ask_user.name] = ask_user
    if session.options.interactive and session.reviewer is not None:
        session.parts.tools.append(_MainAgentOnly())
    else:
        session.parts.system.append(NOBODY_THERE)
