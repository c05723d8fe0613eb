"""Recognising images by their content, so that no provider is sent one that it would reject."""

import base64
import struct
import zlib

from treadle.llm.messages import Image
from treadle.tools import ToolError, ToolOutput

MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64
MAX_IMAGE_SIDE = 8000
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def load_image(data: bytes, kind: str, name: str) -> ToolOutput:
    """`kind` is the subtype of the media type that the data's first bytes announce."""
    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(
            f"{name} is over the {MAX_IMAGE_BYTES / 1e6} MB limit for images. Read a smaller copy."
        )
    try:
        width, height = _MEASURES[kind](data)
        _require(width > 0 and height > 0)
    except (ValueError, IndexError, struct.error):
        raise ToolError(f"{name} is a damaged or cut-off {kind.upper()} image.") from None
    if max(width, height) > MAX_IMAGE_SIDE:
        raise ToolError(
            f"{name} is {width}x{height}, over the limit of {MAX_IMAGE_SIDE} pixels a side. "
            "Read a smaller copy."
        )
    image = Image(f"image/{kind}", base64.b64encode(data).decode())
    return ToolOutput(f"{kind.upper()} image, {width}x{height}", images=(image,))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _measure_png(data: bytes) -> tuple[int, int]:
    position = 8
    kinds: list[bytes] = []
    while b"IEND" not in kinds[-1:]:
        length, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + length
        _require(struct.unpack_from(">I", data, end)[0] == zlib.crc32(data[position + 4 : end]))
        kinds.append(kind)
        position = end + 4
    _require(kinds[0] == b"IHDR" and b"IDAT" in kinds)
    return struct.unpack_from(">II", data, 16)


def _measure_jpeg(data: bytes) -> tuple[int, int]:
    position = 2
    width = 0
    height = 0
    while (marker := data[position + 1]) != 0xDA:  # the start of the scan
        _require(data[position] == 0xFF)
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, position + 5)
        position += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", data, position + 2)[0]
    _require(data.find(b"\xff\xd9", position) > 0)
    return width, height


def _measure_gif(data: bytes) -> tuple[int, int]:
    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    position = 13 + palette(data[10])
    frames = 0
    while (block := data[position : position + 1]) != b";":
        _require(block in (b"!", b","))
        frames += block == b","
        position += 11 + palette(data[position + 9]) if block == b"," else 2
        while data[position]:
            position += data[position] + 1
        position += 1
    _require(frames > 0)
    return struct.unpack_from("<HH", data, 6)


def _measure_webp(data: bytes) -> tuple[int, int]:
    _require(len(data) >= struct.unpack_from("<I", data, 4)[0] + 8 > 24)
    if data[12:16] == b"VP8X":
        return 1 + int.from_bytes(data[24:27], "little"), 1 + int.from_bytes(data[27:30], "little")
    if data[12:16] == b"VP8L":
        signature, bits = struct.unpack_from("<BI", data, 20)
        _require(signature == 0x2F)
        return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    _require(data[12:16] == b"VP8 " and data[23:26] == b"\x9d\x01\x2a")
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


_MEASURES = {"png": _measure_png, "jpeg": _measure_jpeg, "gif": _measure_gif, "webp": _measure_webp}
