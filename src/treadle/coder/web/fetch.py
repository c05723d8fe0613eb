"""Downloading a page, within limits."""

import asyncio
import time

import httpx2

from treadle import __version__
from treadle.coder.web.address import Target
from treadle.coder.web.markdown import page_text
from treadle.pdf import Pdf, PdfError, is_pdf
from treadle.tools import ToolError, in_thread

MAX_BYTES = 5_000_000
MAX_PDF_BYTES = 50_000_000  # a PDF that is cut off cannot be read at all
MAX_SECONDS = 30
MAX_PDF_SECONDS = 10  # of those, for extracting its text
MAX_REDIRECTS = 10
HEADERS = {
    "User-Agent": f"treadle/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.1",
}


async def fetch(target: Target, transport: httpx2.AsyncBaseTransport | None = None) -> str:
    """The text of a page or a PDF. Raises `ToolError`, saying why, if there is none."""
    client = httpx2.AsyncClient(
        transport=transport or httpx2.AsyncHTTPTransport(proxy=target.proxy),
        headers=HEADERS,
        timeout=httpx2.Timeout(None, connect=10),
    )
    try:
        async with asyncio.timeout(MAX_SECONDS), client:
            return await _follow(client, target)
    except TimeoutError:
        raise ToolError(f"{target.url} did not load in {MAX_SECONDS} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        reason = str(error) or type(error).__name__
        raise ToolError(f"Cannot fetch {target.url}: {reason}") from error


async def _follow(client: httpx2.AsyncClient, target: Target) -> str:
    url = target.url
    for _ in range(MAX_REDIRECTS + 1):
        response = await _send(client, url, target)
        try:
            if not response.has_redirect_location:
                return await _read(response, url)
        finally:
            await response.aclose()
        following = url.join(response.headers["location"])
        if not _same_server(url, following):
            raise ToolError(f"{url} redirects to another host: {following}\nFetch that if needed.")
        url = following
    raise ToolError(f"{target.url} redirects more than {MAX_REDIRECTS} times.")


async def _send(client: httpx2.AsyncClient, url: httpx2.URL, target: Target) -> httpx2.Response:
    if target.proxy:
        return await client.send(client.build_request("GET", url), stream=True)
    failure: Exception = httpx2.ConnectError("the host has no address")
    for address in target.addresses:
        request = client.build_request(
            "GET",
            url.copy_with(host=str(address)),
            headers={"Host": url.netloc.decode()},
            extensions={"sni_hostname": url.raw_host.decode()},
        )
        try:
            return await client.send(request, stream=True)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            failure = error
    raise failure


def _same_server(old: httpx2.URL, new: httpx2.URL) -> bool:
    return (new.host, new.port) == (old.host, old.port) and new.scheme in (old.scheme, "https")


async def _read(response: httpx2.Response, url: httpx2.URL) -> str:
    if not response.is_success:
        raise ToolError(f"{url} answered {response.status_code} {response.reason_phrase}.")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > (MAX_PDF_BYTES if is_pdf(bytes(body[:1024])) else MAX_BYTES):
            break
    if is_pdf(bytes(body[:1024])):
        return await in_thread(_pdf_text, bytes(body), str(url))
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    data = bytes(body[:MAX_BYTES])
    charset = response.charset_encoding
    text = await in_thread(page_text, data, media_type, charset, str(url))
    cut = f"\n\n[The page was cut off at {MAX_BYTES // 1_000_000} MB.]"
    return text + cut if len(body) > MAX_BYTES else text


def _pdf_text(data: bytes, url: str) -> str:
    if len(data) > MAX_PDF_BYTES:
        raise ToolError(f"{url} is a PDF of over {MAX_PDF_BYTES // 1_000_000} MB.")
    try:
        pdf = Pdf(data)
    except PdfError as error:
        raise ToolError(f"Cannot read {url}: {error}.") from error
    deadline = time.monotonic() + MAX_PDF_SECONDS
    pages = []
    for number in range(1, len(pdf) + 1):
        if time.monotonic() > deadline:
            pages.append(f"[Stopped before page {number}. Download it, and use read.]")
            break
        pages.append(f"[Page {number} of {len(pdf)}]\n{pdf.shown(number)}")
    return "\n".join(pages)
