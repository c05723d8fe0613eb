"""Checking and scaling images. These calls block, and importing this module loads Pillow."""

import io
import warnings

import PIL.Image
import PIL.ImageOps

from treadle.errors import TreadleError

__all__ = ["MAX_IMAGE_BYTES", "ImageError", "measure", "scale"]

MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64
MAX_PIXELS = 150_000_000  # decoding more would take gigabytes
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_LAST_BYTES = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9", "GIF": b"\0;"}

warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)


class ImageError(TreadleError):
    """The image is damaged, of an unknown kind, or too large to decode."""


def measure(data: bytes) -> tuple[int, int]:
    """An image's width and height. Raises `ImageError` unless all of it can be decoded."""
    return _decode(data).size


def scale(data: bytes, max_side: int) -> tuple[str, bytes]:
    """The media type and bytes of a copy within `max_side` pixels and 3.75 MB.

    It is a PNG, which keeps small text sharp, unless it was a JPEG or only that is small enough.
    Raises `ImageError`.
    """
    picture = _decode(data)
    # Saving drops the tag that says which way up a photo is.
    upright = PIL.ImageOps.exif_transpose(picture)
    if upright.mode.startswith("I;16"):  # converting would make all but the darkest shades white
        upright = upright.convert("I").point(lambda value: value / 256)
    small = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    small.thumbnail((max_side, max_side))
    is_photo = picture.format in ("JPEG", "MPO")
    if not is_photo and len(data := _encode(small, "png")) <= MAX_IMAGE_BYTES:
        return "image/png", data
    opaque = PIL.Image.new("RGB", small.size, "white")
    opaque.paste(small, mask=small if small.mode == "RGBA" else None)
    while len(data := _encode(opaque, "jpeg")) > MAX_IMAGE_BYTES:
        opaque.thumbnail((opaque.width * 3 // 4, opaque.height * 3 // 4))
    return "image/jpeg", data


def _decode(data: bytes) -> PIL.Image.Image:
    try:
        picture = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise PIL.Image.DecompressionBombError
        picture.load()
        PIL.Image.open(io.BytesIO(data), formats=_FORMATS).verify()  # a PNG's checksums
        # Pillow does without the last bytes of a file, but a vendor's decoder may not.
        if _LAST_BYTES.get(picture.format or "", b"") not in data[12:]:
            raise EOFError
    except PIL.Image.DecompressionBombError:
        raise ImageError(f"an image of over {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, IndexError):
        raise ImageError("a damaged or cut-off image") from None
    return picture


def _encode(picture: PIL.Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, quality=85)
    return buffer.getvalue()
