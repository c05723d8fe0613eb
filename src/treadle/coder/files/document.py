"""A text file's bytes as text, and back again without loss."""

import codecs
import hashlib
import re

from msgspec import Struct

from treadle.tools import ToolError

#: Larger files are read as a stream, and are not changed.
MAX_FILE_BYTES = 16 * 2**20

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_SNIFFED_BYTES = 8192
_DECLARATION = (
    rb"(?:[^\n]*\n)?[ \t]*(?:#|//|/\*|--|;|%|<\?xml)[^\n]*?coding[:=][ \t]*[\"']?([-\w.]+)"
)
_ASCII_PROBE = bytes(range(32, 127)) + b"\t\r\n"
_UNDECODED = "[\ud800-\udfff]"


class Document(Struct, frozen=True):
    """`encode(text)` gives the very bytes that it was decoded from.

    Bytes that are invalid in the encoding are held as lone surrogates.
    """

    text: str
    encoding: str = "utf-8"
    bom: bytes = b""

    @property
    def newline(self) -> str:
        """What ends a line. A carriage return alone does so only in a file with no line feed."""
        return "\r" if "\n" not in self.text and "\r" in self.text else "\n"

    @property
    def view(self) -> str:
        """The text with a plain line feed at the end of each line."""
        return self.text.replace("\r" if self.newline == "\r" else "\r\n", "\n")

    def encode(self, text: str) -> bytes:
        """`text` in this document's encoding. Raises `ToolError` if that cannot hold it."""
        try:
            return self.bom + text.encode(self.encoding, _error_handler(self.encoding))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(
                f"The file is in {self.encoding}, which cannot hold {character!r} "
                f"(U+{ord(character):04X}). Nothing was changed. Write it as an escape."
            ) from error


def digest(data: bytes) -> str:
    """A short hash, by which the same content is known again."""
    return hashlib.sha256(data).hexdigest()[:24]


def legible(text: str) -> str:
    """Text with U+FFFD for each undecodable byte, so that positions stay the same."""
    return text if text.isascii() else re.sub(_UNDECODED, "\ufffd", text)


def decode(data: bytes) -> Document | None:
    """None if the bytes are not text."""
    for bom, encoding in _BOMS:
        if data.startswith(bom) and (text := _lossless(data[len(bom) :], encoding)) is not None:
            return None if "\0" in text[:_SNIFFED_BYTES] else Document(text, encoding, bom)
    if b"\0" in data[:_SNIFFED_BYTES]:
        return _decode_wide(data)
    try:
        document = Document(data.decode())
    except UnicodeDecodeError:
        return _decode_legacy(data)
    if document.text.isascii() and (declared := _declared_encoding(data)):
        return Document(document.text, declared)
    return document


def _decode_wide(data: bytes) -> Document | None:
    """UTF-16 or UTF-32 with no byte order mark, if it reads as mostly ASCII text."""
    for encoding in _WIDE:
        sample = data[:_SNIFFED_BYTES].decode(encoding, "replace")
        plain = len(re.findall(r"[ -~\t\r\n]", sample))
        looks_right = plain * 2 > len(sample) > 1 and not re.search("[\0-\b\x0e-\x1a]", sample)
        if looks_right and (text := _lossless(data, encoding)) is not None:
            return Document(text, encoding)
    return None


def _decode_legacy(data: bytes) -> Document | None:
    from treadle.coder.files.legacy import likely_encodings

    sample = data[:_SNIFFED_BYTES]
    if len(re.findall(rb"[\x01-\x08\x0e-\x1a]", sample)) * 20 > len(sample):
        return None
    for encoding in filter(None, [_declared_encoding(data), *likely_encodings(data)]):
        if (text := _lossless(data, encoding)) is not None:
            return Document(text, encoding)
    return Document(data.decode("cp1252", "surrogateescape"), "cp1252")


def _declared_encoding(data: bytes) -> str | None:
    """What a coding comment or an XML declaration names, if that is a superset of ASCII."""
    head = data[:512]
    match = re.match(_DECLARATION, head) if b"coding" in head else None
    if match is None:
        return None
    try:
        name = codecs.lookup(match[1].decode()).name
        compatible = _ASCII_PROBE.decode().encode(name) == _ASCII_PROBE
    except (LookupError, ValueError):
        return None
    stateful = name.startswith(("iso2022", "raw-unicode", "idna"))
    return name if compatible and not stateful and name != "ascii" else None


def _lossless(data: bytes, encoding: str) -> str | None:
    errors = _error_handler(encoding)
    try:
        text = data.decode(encoding, errors)
        return text if text.encode(encoding, errors) == data else None
    except UnicodeError:
        return None


def _error_handler(encoding: str) -> str:
    return "surrogatepass" if encoding in _WIDE else "surrogateescape"
