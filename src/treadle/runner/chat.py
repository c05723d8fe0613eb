"""A conversation of many turns that lives in a store, as a web app needs one."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any, Generic, Unpack

from msgspec import Struct

from treadle.checkpoint import Checkpoint, CheckpointError, RunNotFoundError, Store, holding
from treadle.checkpoint.leases import LEASE_SECONDS, load_answered
from treadle.checkpoint.types import Status
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Conversation, Event, Text
from treadle.llm.text import to_json
from treadle.review import ReviewRequest
from treadle.runner.checkpointed import KIND, restore, run_stored
from treadle.runner.events import Done, RunEvent
from treadle.runner.options import Prompt, RunOptions, also_heard_by
from treadle.runner.result import Result
from treadle.runner.runner import Runner
from treadle.runner.seams import Sink
from treadle.runner.stream import stream_events
from treadle.tools import Budget, Limits
from treadle.tools.generics import NO_OUTPUT, Deps, Output, TypeForm


class ChatState(Struct, frozen=True):
    """Where a chat stands, for a page that has just been loaded."""

    #: How its last turn ended: None before the first, `running` during one or after a crash.
    status: Status | None
    conversation: Conversation
    pending: list[ReviewRequest]  # what it waits for, less what has been answered

    @property
    def messages(self) -> list[dict[str, str]]:
        """The `role` and `text` of what the user and the model said, without notes or calls."""
        said = []
        for message in self.conversation.messages:
            texts = [b for b in message.blocks if isinstance(b, Text)]
            separator = "" if message.role == "assistant" else "\n\n"
            if text := separator.join(b.text for b in texts if b.source in ("user", "model")):
                said.append({"role": message.role, "text": text})
        return said

    def to_json(self) -> bytes:
        """Its `status`, `messages` and `pending`, which leave out the system prompt."""
        return to_json({"status": self.status, "messages": self.messages, "pending": self.pending})


class Chat(Generic[Deps]):
    """One chat in a store. It holds nothing itself, so make one for each request, in any process.

    A chat takes one turn at a time: a second raises `RunClaimedError`. The runner's limits are for
    each turn. To the store it is a run with the id `chat_id`, with a history that can be forked.
    """

    def __init__(
        self,
        runner: Runner[Deps],
        store: Store,
        chat_id: str,
        *,
        lease_seconds: float = LEASE_SECONDS,
    ) -> None:
        self.runner = runner
        self.store = store
        self.id = chat_id
        self._lease_seconds = lease_seconds

    async def send(
        self,
        prompt: Prompt = None,
        *,
        output: TypeForm[Output] = NO_OUTPUT,
        force: bool = False,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output]:
        """Take a turn. With no prompt, go on with one that paused or died, given `reviews`.

        A prompt in place of an answer tells the model that the waiting calls did not run. `force`
        takes the chat over without waiting for the lease of a process that died.
        """
        if prompt is not None and options.get("reviews"):
            raise ConfigError("send the reviews first, and then the prompt")
        async with holding(self.store, self.id, self._lease_seconds, force=force) as lease:
            if prompt is None:
                given = options.get("reviews", ())
                latest, options["reviews"] = await load_answered(self.store, self.id, KIND, given)
                return await run_stored(
                    self.runner, self.store, lease, latest, None, output, options
                )
            earlier = await self._latest()
            return await run_stored(
                self.runner, self.store, lease, earlier, prompt, output, options
            )

    def stream(
        self,
        prompt: Prompt = None,
        *,
        output: TypeForm[Output] = NO_OUTPUT,
        force: bool = False,
        **options: Unpack[RunOptions[Deps]],
    ) -> AsyncGenerator[RunEvent[Output], None]:
        """`send`, as its events. If the reader leaves, as a browser may, the turn still finishes.

        To stop it, pass a `cancel` handle. `done` comes once the chat is free for the next turn.
        """

        async def take_turn(reader: Sink) -> None:
            async def relay(event: Event, conversation: Conversation) -> None:
                if not isinstance(event, Done):
                    await reader.emit(event, conversation)

            heard = also_heard_by(relay, options)
            result = await self.send(prompt, output=output, force=force, **heard)
            await reader.emit(Done.of(result), result.conversation)

        return stream_events(take_turn, outlives=True)

    async def load(self) -> ChatState:
        """The chat as it is stored. One that has had no turn is empty."""
        if (latest := await self._latest()) is None:
            return ChatState(None, Conversation(), [])
        answered = {review.request_id for review in await self.store.answers(self.id)}
        pending = [request for request in latest.pending if request.id not in answered]
        return ChatState(latest.status, restore(latest, Budget(Limits())), pending)

    async def _latest(self) -> Checkpoint | None:
        try:
            latest = await self.store.load(self.id)
        except RunNotFoundError:
            return None
        if latest.kind != KIND:
            raise CheckpointError(f"run {self.id} belongs to {latest.kind}, and is no chat")
        return latest


async def server_sent_events(events: AsyncGenerator[Any, None]) -> AsyncGenerator[bytes, None]:
    """A stream as the body of a `text/event-stream` response: a `data:` line for each event.

    The response has begun by the time that a turn is refused, as in a chat that is busy, so that
    comes as a `done` whose reason is `error` and whose cause is `refused`.
    """
    async with contextlib.aclosing(events):
        try:
            async for event in events:
                yield b"data: %b\n\n" % event.to_json()
        except TreadleError as error:
            yield b"data: %b\n\n" % Done("error", "refused", "", str(error)).to_json()
