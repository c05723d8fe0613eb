"""An editor's prompt, as blocks for the model."""

import base64
import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote, urlsplit

from acp import schema

from treadle.coder import CodingSession
from treadle.coder.files import MAX_MENTIONS, Files, load_image, mention_of
from treadle.errors import ConfigError
from treadle.llm import Block, Image, Text
from treadle.llm.text import clip
from treadle.tools import ToolError

ContentBlock = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
MAX_EMBEDDED_CHARACTERS = 200_000


def words_of(prompt: Sequence[ContentBlock], session: CodingSession) -> str:
    """What the person wrote. Editors cut the text at each mention, so it is put back in place."""
    words = ""
    for part in prompt:
        if isinstance(part, schema.TextContentBlock):
            piece = part.text
        elif uri := _uri(part):
            piece = mention_of(_name(uri, session))
        else:
            continue
        touching = words[-1:].strip() and re.match(r"[\w@]", piece)
        words += f" {piece}" if touching else piece
    return words


def paths_of(prompt: Sequence[ContentBlock]) -> list[str]:
    """The local files that the editor has linked or embedded."""
    return [path for part in prompt if (path := _local_path(_uri(part) or ""))]


async def attachments_of(
    prompt: Sequence[ContentBlock], session: CodingSession, warn: Callable[[str], None]
) -> list[Block]:
    """A linked file that cannot be read, or may not be, is left out with a warning."""
    blocks: list[Block] = []
    links = []
    for part in prompt:
        match part:
            case schema.ImageContentBlock():
                blocks += _image(part.data, part.mime_type)
            case schema.AudioContentBlock():
                raise ConfigError("Treadle takes no audio")
            case schema.EmbeddedResourceContentBlock():
                blocks += _embedded(part.resource, session)
            case schema.ResourceContentBlock() if path := _local_path(part.uri):
                links.append(path)
    links = list(dict.fromkeys(links))
    for path in links[:MAX_MENTIONS]:
        try:
            blocks += await session.get(Files).attach(path, session.workspace)
        except ToolError as error:
            warn(f"{path} is not attached. {error}")
    if links[MAX_MENTIONS:]:
        warn(f"Only the first {MAX_MENTIONS} files are attached.")
    return blocks


def _embedded(
    resource: schema.TextResourceContents | schema.BlobResourceContents, session: CodingSession
) -> Sequence[Block]:
    name = _name(resource.uri, session)
    if isinstance(resource, schema.TextResourceContents):
        text = clip(resource.text, MAX_EMBEDDED_CHARACTERS)
        return [Text(f"The user attached {name}, as the editor has it:\n{text}", "note")]
    if (resource.mime_type or "").startswith("image/"):
        return _image(resource.blob, resource.mime_type or "")
    return [Text(f"The user attached {name}, which is binary and is left out.", "note")]


def _image(data: str, media_type: str) -> Sequence[Image]:
    kind = media_type.lower().removeprefix("image/").replace("jpg", "jpeg")
    if kind not in ("png", "jpeg", "gif", "webp"):
        raise ConfigError(f"an image must be PNG, JPEG, GIF or WebP, not {media_type!r}")
    try:
        return load_image(base64.b64decode(data), kind, "the attachment").images
    except (ToolError, ValueError) as error:
        raise ConfigError(f"cannot use an image: {error}") from error


def _uri(part: ContentBlock) -> str | None:
    if isinstance(part, schema.EmbeddedResourceContentBlock):
        return part.resource.uri
    return part.uri if isinstance(part, schema.ResourceContentBlock) else None


def _local_path(uri: str) -> str | None:
    if not uri.startswith(("file:///", "file://localhost/")):
        return None
    path = unquote(urlsplit(uri).path, errors="surrogateescape")
    return None if "\0" in path else path


def _name(uri: str, session: CodingSession) -> str:
    if (path := _local_path(uri)) is None:
        return uri
    workspace = session.workspace
    lines = urlsplit(uri).fragment
    return workspace.show(workspace.resolve(path)) + (f"#{lines}" if lines else "")
