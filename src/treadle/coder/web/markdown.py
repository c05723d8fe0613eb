"""A downloaded page as text for a model."""

import codecs
import re

from treadle.html_text import as_markdown, decode_page
from treadle.tools import ToolError

_BINARY = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")


def page_text(data: bytes, media_type: str, charset: str | None, url: str) -> str:
    looks_html = bool(re.match(rb"(?i)\s*<(!doctype html|html)", data.lstrip(codecs.BOM_UTF8)))
    html = "html" in media_type or (not media_type and looks_html)
    text = decode_page(data, charset, html)
    if "\0" in text[:8000] or (media_type.startswith(_BINARY) and "xml" not in media_type):
        raise ToolError(f"{url} is not text ({media_type or 'no type given'}).")
    return as_markdown(text, url) if html else text
