"""A server's content blocks as text and images that any provider accepts."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from treadle.llm.messages import Image, Json
from treadle.llm.text import escape_surrogates, to_json
from treadle.tools import ToolError, ToolOutput

MAX_RESULT_CHARACTERS = 50_000
MAX_IMAGES = 4
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64
_WHOLE_IMAGE = {
    "png": rb"\x89PNG\r\n\x1a\n....IHDR.*IEND",
    "jpeg": rb"\xff\xd8\xff.*\xff\xd9",
    "gif": rb"GIF8[79]a.*\0;",
    "webp": rb"RIFF....WEBPVP8",
}

#: Takes an image's bytes and its kind, and raises `ToolError` if it must not reach a model.
#: It may return an image to send in its place.
ImageCheck = Callable[[bytes, str], Image | None]
#: Takes a text and a number of characters, and returns about that much of it.
Shorten = Callable[[str, int], str]


def tool_output(result: Json, check: ImageCheck, shorten: Shorten) -> ToolOutput:
    """A tool's result, with its structured content unless the text says the same."""
    blocks = result.get("content", [])
    structured = result.get("structuredContent")
    if structured is not None and not _is_told(structured, blocks):
        blocks = [*blocks, {"type": "text", "text": to_json(structured).decode()}]
    return render(blocks, check, shorten, is_error=bool(result.get("isError")))


def _is_told(structured: Any, blocks: list[Json]) -> bool:
    """Whether the text already says what the structured result does."""
    texts = [block["text"] for block in blocks if block.get("text")]
    values = [_json_or_text(text) for text in texts]
    readings = [*texts, *values, texts, values] if texts else []
    # Servers wrap a result that is no object in one, under a key such as "result".
    wrapped = list(structured.values()) if isinstance(structured, dict) else []
    return structured in readings or (len(wrapped) == 1 and wrapped[0] in readings)


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def render(
    blocks: Iterable[Json], check: ImageCheck, shorten: Shorten, *, is_error: bool = False
) -> ToolOutput:
    """What cannot be passed on is named in the text."""
    texts: list[str] = []
    images: list[Image] = []
    for block in blocks:
        inner = block.get("resource", block)
        kind = inner.get("mimeType") or block.get("type", "binary")
        if "text" in inner:
            label = f"[Resource {inner['uri']}]\n" if "uri" in inner else ""
            texts.append(label + inner["text"])
        elif block.get("type") == "resource_link":
            texts.append(f"[Resource link: {describe_resource(block)}]")
        elif block.get("type") == "image" or kind.startswith("image/"):
            try:
                if len(images) == MAX_IMAGES:
                    raise ToolError(f"Only {MAX_IMAGES} are passed on.")
                images.append(_image(inner.get("data") or inner.get("blob", ""), check))
            except ToolError as error:
                texts.append(f"[An image was left out. {error}]")
        else:
            texts.append(_binary(inner, kind))
    text = escape_surrogates(shorten("\n".join(texts), MAX_RESULT_CHARACTERS))
    return ToolOutput(text, is_error, tuple(images))


def describe_resource(resource: Json) -> str:
    address = resource.get("uri") or f"{resource.get('uriTemplate')} (a template)"
    about = resource.get("description") or resource.get("name", "")
    return f"{address} {' '.join(about[:200].split())}".rstrip()


def _image(encoded: str, check: ImageCheck) -> Image:
    """Its kind comes from its bytes, since a wrong media type gets a whole request rejected."""
    data = _decode(encoded.rpartition("base64,")[2])
    for kind, shape in _WHOLE_IMAGE.items():
        if re.match(shape, data, re.DOTALL):
            if fitted := check(data, kind):
                return fitted
            if len(data) > MAX_IMAGE_BYTES:
                raise ToolError(f"It is over the limit of {MAX_IMAGE_BYTES / 1e6} MB.")
            return Image(f"image/{kind}", base64.b64encode(data).decode())
    raise ToolError("It is not a whole PNG, JPEG, GIF or WebP image.")


def _binary(content: Json, kind: str) -> str:
    data = _decode(content.get("data") or content.get("blob", ""))
    uri = content.get("uri")
    if uri and (kind.startswith("text/") or kind.endswith(("json", "xml"))):
        return f"[Resource {uri}]\n{data.decode(errors='replace')}"
    return f"[{len(data):,} bytes of {kind} were left out{f': {uri}' if uri else ''}]"


def _decode(encoded: str) -> bytes:
    try:
        return base64.b64decode(f"{encoded}==")
    except ValueError:
        return b""
