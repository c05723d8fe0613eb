"""The text of an HTML page, as Markdown."""

import codecs
import contextlib
import re
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

__all__ = ["as_markdown", "decode_page"]

_FURNITURE = (
    "script, style, noscript, template, svg, iframe, nav, footer, button, select, "
    "[role=navigation], a.headerlink, .linenos"
)


def decode_page(data: bytes, charset: str | None, html: bool) -> str:
    """Text by the encoding that a browser would use: a mark's, `charset`, or the page's own."""
    data, marked = EncodingDetector.strip_byte_order_mark(data)
    declared = EncodingDetector.find_declared_encoding(data, is_html=html)
    for name in filter(None, (marked, charset, declared)):
        with contextlib.suppress(LookupError, ValueError):
            latin = codecs.lookup(name).name in ("iso8859-1", "ascii")
            return data.decode("cp1252" if latin else name, "replace")
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data)  # its end may be cut off
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def as_markdown(html: str, url: str = "", *, links: bool = True) -> str:
    """A page's content, without its scripts and navigation. `links` keeps their addresses."""
    page = BeautifulSoup(html, "html.parser")
    title = page.title.extract().get_text(" ", strip=True) if page.title else ""
    for element in page.select(_FURNITURE):
        element.extract()
    content = page.select_one("main, [role=main]") or page
    for tag, attribute in (("a", "href"), ("img", "src")):
        for element in content.select(f"{tag}[{attribute}]"):
            element[attribute] = _absolute(url, str(element[attribute]))
    converter = MarkdownConverter(
        heading_style="ATX",
        bullets="-",
        strip=None if links else ["a", "img"],
        escape_underscores=False,
        escape_asterisks=False,
        code_language_callback=_language,
    )
    try:
        text = converter.convert_soup(content).strip()
    except RecursionError:  # tags that are never closed nest without end
        text = content.get_text("\n", strip=True)
    return f"# {title}\n\n{text}" if title and not text.startswith("# ") else text


def _absolute(base: str, link: str) -> str:
    try:
        return "" if link.startswith("data:") else urljoin(base, link)
    except ValueError:
        return ""


def _language(block: Tag) -> str:
    near = [block.code, block, *list(block.parents)[:2]]
    classes = " ".join(str(name) for tag in near if tag for name in tag.get_attribute_list("class"))
    match = re.search(r"\b(?:language|lang|highlight(?:-source)?)-([\w+#]+)", classes)
    return match[1] if match else ""
