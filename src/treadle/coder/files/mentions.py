"""`@path` in a prompt: attaching the file, image or folder that it names."""

import os
import re
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.command import Answer
from treadle.coder.files.service import Files
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.llm import Block, Text, ToolUse
from treadle.tools import RunContext, ToolError

MAX_MENTIONS = 20
_MENTION = r"""(?<![^\s(\[])@(?:"([^"\n]+)"(#L[-\dL]+)?|(\S+))"""
_RANGE = r"#L(\d{1,9})(?:-L?(\d{1,9}))?"
_CLOSING = ".,;:!?)]'\"`"


class Mention(Struct, frozen=True):
    path: str
    lines: tuple[int, int] | None = None  # the first and the last

    def __str__(self) -> str:
        return f"{self.path} (lines {self.lines[0]}-{self.lines[1]})" if self.lines else self.path


def mention_of(path: str) -> str:
    """How to write `path` in a prompt."""
    return f'@"{path}"' if re.search(r"\s", path) else f"@{path}"


def find_mentions(text: str, workspace: Workspace) -> list[Mention]:
    """Those that name something which exists: `@property` and `me@example.org` are only words."""
    found = []
    for quoted, quoted_range, word in dict.fromkeys(re.findall(_MENTION, text)):
        for written in [quoted + quoted_range] if quoted else [word, word.rstrip(_CLOSING)]:
            readings = [Mention(written)]
            if ranged := re.fullmatch(f"(.+){_RANGE}", written):
                first, last = sorted(max(int(n or ranged[2]), 1) for n in ranged.groups()[1:])
                readings.append(Mention(ranged[1], (first, last)))
            if real := [each for each in readings if _exists(each.path, workspace)]:
                found.append(real[0])
                break
    return list(dict.fromkeys(found))


async def attach_mentions(
    answer: Answer, text: str, session: CodingSession, skip: Collection[str] = ()
) -> Answer:
    """The answer, with what `text` mentions added to its turn, but for the paths in `skip`.

    What cannot be read, or may not be, is left out with a warning.
    """
    assert answer.turn is not None
    workspace = session.workspace
    skipped = {workspace.resolve(path) for path in skip}
    found = find_mentions(text, workspace)
    mentions = [each for each in found if workspace.resolve(each.path) not in skipped]
    blocks = list(answer.turn.blocks)
    attached = []
    for mention in mentions[:MAX_MENTIONS]:
        try:
            blocks += await _blocks(mention, session)
            attached.append(str(mention))
        except ToolError as error:
            session.warn(f"@{mention.path} is not attached. {error}")
    if mentions[MAX_MENTIONS:]:
        session.warn(f"Only the first {MAX_MENTIONS} mentions are attached.")
    return replace(answer, turn=replace(answer.turn, blocks=blocks), attached=attached)


def _exists(path: str, workspace: Workspace) -> bool:
    named = path.strip(_CLOSING) and "\0" not in path  # "the sign @." does not mean this folder
    return bool(named) and os.path.exists(workspace.resolve(path))


async def _blocks(mention: Mention, session: CodingSession) -> list[Block]:
    files = session.get(Files)
    if mention.lines is None:
        return await files.attach(mention.path, session.workspace)
    first, last = mention.lines
    call = ToolUse("", "read", {"path": mention.path, "offset": first, "limit": last - first + 1})
    ctx = RunContext(session.conversation, deps=session.workspace).for_call(call, files.read)
    output = await files.read.run(call, ctx)
    if output.is_error:
        raise ToolError(output.text)
    return [Text(f"The user attached {mention}:\n{output.text}", "note"), *output.images]
