"""Asking a search engine."""

import asyncio
import html
import re
from typing import Any

import httpx2

from treadle.coder.web.engines import Engine
from treadle.coder.web.fetch import HEADERS, MAX_SECONDS
from treadle.tools import ToolError

RESULTS = 8
SNIPPET_CHARACTERS = 500


async def search(engine: Engine, query: str) -> str:
    """The engine's results as text. Raises `ToolError`."""
    if not query.strip():
        raise ToolError("The query is empty.")
    headers = HEADERS | {"Accept": "application/json"}
    try:
        async with asyncio.timeout(MAX_SECONDS):
            async with httpx2.AsyncClient(headers=headers, timeout=None) as client:
                response = await client.send(_request(client, engine, query))
        if not response.is_success:
            raise ToolError(_refusal(engine, response.status_code))
        body = response.json()
        results = body.get("web", body).get("results", [])
        return "\n\n".join(map(_entry, results[:RESULTS])) or "No results."
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise ToolError(f"Cannot reach {engine.name}: {str(error) or 'it timed out'}") from error
    except (ValueError, AttributeError, TypeError) as error:
        raise ToolError(f"{engine.name} did not answer with search results.") from error


def _request(client: httpx2.AsyncClient, engine: Engine, query: str) -> httpx2.Request:
    if engine.name == "Tavily":
        body = {"query": query, "max_results": RESULTS}
        bearer = {"Authorization": f"Bearer {engine.key}"}
        return client.build_request("POST", engine.url, json=body, headers=bearer)
    if engine.name == "Brave":
        token = {"X-Subscription-Token": engine.key}
        params = {"q": query, "count": str(RESULTS)}
        return client.build_request("GET", engine.url, params=params, headers=token)
    return client.build_request("GET", engine.url, params={"q": query, "format": "json"})


def _refusal(engine: Engine, status: int) -> str:
    advice = ""
    if status in (401, 403, 422):
        remedy = f"check {engine.variable}" if engine.key else "enable its JSON format"
        advice = f" The user should {remedy}."
    return f"{engine.name} answered {status}.{advice}"


def _entry(result: dict[str, Any]) -> str:
    snippet = result.get("description") or result.get("content") or ""
    lines = [result.get("title") or "", snippet[:SNIPPET_CHARACTERS]]
    title, snippet = (html.unescape(re.sub(r"</?strong>", "", line)) for line in lines)
    return f"{title}\n{result.get('url', '')}\n{snippet}".strip()
