"""Finding the media type of an attachment, and reading one from a file or a URL."""

import base64
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from treadle.errors import ConfigError

PDF = "application/pdf"
#: The image formats that every vendor reads.
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_FILE_BYTES = 32 * 2**20  # no vendor takes a larger request
DOWNLOAD_SECONDS = 60.0

_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/pjpeg": "image/jpeg",
    "audio/mp3": "audio/mpeg",
    "audio/x-wav": "audio/wav",
    "audio/wave": "audio/wav",
    "audio/x-flac": "audio/flac",
    "application/x-pdf": PDF,
}
_SIGNATURES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"II\*\0|MM\0\*": "image/tiff",
    rb"RIFF....WAVE": "audio/wav",
    rb"ID3[\2-\4]|\xff[\xf2\xf3\xfa\xfb]": "audio/mpeg",
    rb"fLaC\0": "audio/flac",
    rb"OggS\0": "audio/ogg",
    rb"%PDF-": PDF,
}


def standard_type(media_type: str) -> str:
    """The spelling of a media type that vendors accept: `image/JPG` is `image/jpeg`."""
    name = media_type.partition(";")[0].strip().lower()
    return _ALIASES.get(name, name)


def sniff(data: bytes) -> str | None:
    """The media type that the first bytes announce, if they announce one."""
    found = (kind for start, kind in _SIGNATURES.items() if re.match(start, data, re.DOTALL))
    return next(found, None)


def as_base64(data: object) -> str:
    """Base64 text, from raw bytes, base64 bytes or a `data:` URL."""
    if isinstance(data, bytes | bytearray | memoryview):
        raw = bytes(data)
        if len(raw) % 4 == 0 and not sniff(raw) and re.fullmatch(rb"[A-Za-z0-9+/]+={0,2}", raw):
            return raw.decode()
        return base64.b64encode(raw).decode()
    if not isinstance(data, str):
        raise ConfigError(
            f"an attachment's data must be bytes or base64 text, not {type(data).__name__}: "
            "for a file, use File.from_path"
        )
    return data.partition(",")[2] if data.startswith("data:") else data


def decode_text(data: bytes) -> str | None:
    """The text in `data`, or None if it is binary."""
    marked = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = data.decode("utf-16" if marked else "utf-8-sig")
    except UnicodeDecodeError:
        # Text in a legacy encoding has no control characters, and binary data has many.
        return None if re.search(rb"[\0-\x08\x0e-\x1a]", data) else data.decode("cp1252", "replace")
    return None if "\0" in text else text


def media_type_of(data: bytes, name: str, stated: str | None) -> str:
    """The content decides, because vendors reject a mislabelled image. Then `stated`, or `name`."""
    import mimetypes

    if not data:
        raise ConfigError(f"{name or 'the file'} is empty")
    _require_size(len(data), name)
    found = sniff(data) or stated or mimetypes.guess_type(name)[0]
    if found is None and decode_text(data) is None:
        raise ConfigError(f"cannot tell the type of {name or 'this file'}: pass media_type")
    return standard_type(found or "text/plain")


def read_file(path: Path) -> bytes:
    """The file's bytes. Raises `ConfigError` if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    _require_size(len(data), str(path))
    return data


def download(url: str) -> tuple[bytes, str | None, str]:
    """The bytes at an http or https URL, their stated media type, and their file name."""
    import time

    import httpx2

    parts = urlsplit(url)
    shown = f"{parts.scheme}://{parts.hostname}{parts.path}"  # a query may hold a signature
    if parts.scheme not in ("http", "https"):
        raise ConfigError("File.from_url takes an http or https URL: for a file, use from_path")
    deadline = time.monotonic() + DOWNLOAD_SECONDS
    data = bytearray()
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=DOWNLOAD_SECONDS) as reply:
            if not reply.is_success:
                raise ConfigError(f"cannot download {shown}: HTTP {reply.status_code}")
            for chunk in reply.iter_bytes():
                data += chunk
                _require_size(len(data), shown)
                if time.monotonic() > deadline:
                    raise ConfigError(f"{shown} took over {DOWNLOAD_SECONDS:g} s to download")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ConfigError(f"cannot download {shown}: {error or type(error).__name__}") from error
    stated = standard_type(reply.headers.get("content-type", ""))
    known = stated not in ("", "application/octet-stream", "binary/octet-stream")
    return bytes(data), stated if known else None, unquote(parts.path.rpartition("/")[2])


def _require_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise ConfigError(f"{name or 'the file'} is over the limit of {MAX_FILE_BYTES >> 20} MB")
