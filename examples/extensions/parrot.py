"""A provider: `treadle --extension examples/extensions/parrot.py --model parrot/loud`.

A server that speaks a protocol which Treadle knows needs only settings. This is for any other.
"""

from treadle import ConfigError, Message, Provider
from treadle.coder import CodingSession
from treadle.llm import Emit, Reply, Request, TextDelta


class Parrot(Provider):
    """Says back what it was told."""

    def __init__(self, model: str) -> None:
        if model not in ("quiet", "loud"):
            raise ConfigError(f"there is no parrot/{model}: use parrot/quiet or parrot/loud")
        self._model = model

    @property
    def name(self) -> str:
        return f"parrot/{self._model}"

    async def complete(self, request: Request, emit: Emit) -> Reply:
        heard = request.messages[-1].text
        text = heard.upper() if self._model == "loud" else heard
        await emit(TextDelta(text))
        return Reply(Message.assistant(text))


async def install(session: CodingSession) -> None:
    session.add_provider("parrot", Parrot)
