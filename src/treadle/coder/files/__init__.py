"""The tools that read, change and search files."""

from collections.abc import Collection

from treadle.coder.access import Access
from treadle.coder.command import Answer
from treadle.coder.files.paths import SpelledPaths
from treadle.coder.files.seen import seen_files
from treadle.coder.files.service import Files, list_files, preview
from treadle.coder.session import CodingSession
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.files.images import load_image
    from treadle.coder.files.mentions import MAX_MENTIONS, mention_of
else:
    __getattr__ = lazy_exports(
        __name__, images=["load_image"], mentions=["MAX_MENTIONS", "mention_of"]
    )

__all__ = [
    "MAX_MENTIONS",
    "Files",
    "install",
    "list_files",
    "load_image",
    "mention_of",
    "preview",
    "seen_files",
]

NEEDS = ("access",)


async def install(session: CodingSession) -> None:
    """Add the file tools. Each model is offered either `edit` or `apply_patch`."""
    files = session.provide(Files(session.get(Access), lambda: session.conversation))
    session.parts.tools += [files.read, files.write, files.edit, files.apply_patch]
    session.parts.tools += [files.grep, files.glob]
    session.parts.guardrails.append(SpelledPaths())

    async def attach(answer: Answer, text: str, skip: Collection[str]) -> Answer:
        from treadle.coder.files.mentions import attach_mentions

        return await attach_mentions(answer, text, session, skip)

    session.parts.attachers.append(attach)
