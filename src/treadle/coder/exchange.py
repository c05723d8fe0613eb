"""Putting work that the main model did not do, such as a review, into its conversation."""

from collections.abc import Sequence

from treadle.coder.session import CodingSession
from treadle.llm import Block, Message
from treadle.runner import close_batch
from treadle.runner.events import AssistantMessage, UserMessage


async def record_prompt(session: CodingSession, blocks: Sequence[Block]) -> None:
    """Store what the person asked for. Calls that a paused turn left open count as not run."""
    conversation = session.conversation
    conversation.messages.append(message := Message("user", (*close_batch(conversation), *blocks)))
    await session.emit(UserMessage(message))


async def record_answer(session: CodingSession, text: str) -> None:
    """Store and show the outcome, in Markdown, as the reply to the last prompt."""
    session.conversation.messages.append(message := Message.assistant(text))
    await session.emit(AssistantMessage(message))
