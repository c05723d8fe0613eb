"""Converting an image or a file into something that a given model reads."""

import base64
import functools
from contextlib import suppress

from treadle.errors import TreadleError
from treadle.llm import media
from treadle.llm.messages import Attachment, File, Image, Text

CONVERTED_IMAGE_SIDE = 2000  # pixels
MAX_REMEMBERED = 32  # conversions, since the latest messages are encoded for several requests


class UnsendableError(TreadleError):
    """The model cannot read the attachment in any form. The message says why."""


def convert(block: Attachment, files: frozenset[str], max_side: int | None) -> Text | Attachment:
    """`block` for a model that reads the usual images, and the types that start as in `files`.

    Raises `UnsendableError`. Anything but passing it on takes time, and is remembered.
    """
    kind = _real_type(block)
    if kind in media.IMAGE_TYPES:
        image = (
            block if type(block) is Image and kind == block.media_type else Image(kind, block.data)
        )
        return _within(image, max_side) if max_side else image
    name = block.name if isinstance(block, File) else ""
    if kind.startswith(tuple(files)):
        return File(kind, block.data, name)
    return _converted(kind, block.data, name)


def check(block: Attachment, files: frozenset[str]) -> None:
    """Raise `UnsendableError` unless `block` is sound, and can be sent in some form."""
    _decoded(block.data)
    convert(block, files, None)


def _real_type(block: Attachment) -> str:
    """Vendors reject an image whose label is wrong, so the content decides."""
    if not block.data:
        raise UnsendableError("it is empty")
    return media.sniff(_decoded(block.data[:24])) or block.media_type


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise UnsendableError("its data is not base64: for a file, use File.from_path") from None


@functools.lru_cache(MAX_REMEMBERED)
def _within(image: Image | File, max_side: int) -> Image | File:
    from treadle.images import ImageError, measure, scale

    data = _decoded(image.data)
    with suppress(ImageError):  # the server has the last word on what Pillow cannot read
        if max(measure(data)) > max_side or len(image.data) > 5_000_000:
            kind, smaller = scale(data, max_side)
            return Image(kind, base64.b64encode(smaller).decode())
    return image


@functools.lru_cache(MAX_REMEMBERED)
def _converted(kind: str, encoded: str, name: str) -> Text | Image:
    data = _decoded(encoded)
    if kind == media.PDF:
        return _as_text(name or "document.pdf", _pdf_text(data))
    if kind.startswith("image/") and kind != "image/svg+xml":
        from treadle.images import ImageError, scale

        try:
            kind, data = scale(data, CONVERTED_IMAGE_SIDE)
        except ImageError:
            raise UnsendableError(f"it cannot be converted from {kind}: use PNG or JPEG") from None
        return Image(kind, base64.b64encode(data).decode())
    text = None if kind.startswith(("audio/", "video/")) else media.decode_text(data)
    if text is None:
        raise UnsendableError(f"the model does not read {kind}")
    return _as_text(name, text)


def _pdf_text(data: bytes) -> str:
    from treadle.pdf import PdfError, page_texts

    try:
        pages = page_texts(data)
    except PdfError as error:
        raise UnsendableError(str(error)) from error
    if not any(pages):
        raise UnsendableError("the model does not read PDFs, and this one has no text to extract")
    return "\n\n".join(
        f"[Page {number}]\n{text or '(no text: it may be a picture)'}"
        for number, text in enumerate(pages, 1)
    )


def _as_text(name: str, text: str) -> Text:
    from html import escape

    # The file's content must not be able to end its own frame and pose as the user.
    text = text.replace("</file>", "<\\/file>")
    return Text(f'<file name="{escape(name)}">\n{text}\n</file>')
