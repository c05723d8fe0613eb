"""Reading a server's complaint: its kind, whether to try again, and one line for the user."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from treadle.llm.endpoint import Endpoint
from treadle.llm.provider import ErrorKind, ProviderError
from treadle.llm.text import strip_controls, to_json

LONGEST_WAIT = 120.0  # seconds; a server that asks for more has in effect run out of quota

_OVERFLOW = (
    r"(prompt|input) (is )?too long|context[_ ]length[_ ]exceeded|exceed_context_size"
    r"|exceed(s|ed)? (the )?(model's )?(available |max(imum)? )?context"
    r"|context (size|window) (has been |is )?exceeded"
    r"|maximum (context|prompt|model) length|(greater|longer) than the context length"
    r"|input token count.* exceeds|reduce the length of the messages"
    r"|`max_new_tokens` must be <=|request_too_large|exceeded model token limit"
)
_BAD_KEY = r"api_key_invalid|(incorrect|invalid) (x-)?api[ _-]key|api key (not valid|expired)"
_SPENT = (
    r"insufficient[_ ](quota|balance|credits)|credit balance is too low|usage_limit_reached"
    r"|usage_not_included|billing_(error|hard_limit)|reached your specified api usage limit"
    r"|perday|spending limit|limit: 0\b|spend_limit_reached"
)
_NO_MODEL = r"model_not_found|invalid[_ ]model|not a valid model|model not exist"
# Local servers answer 500 to requests that can never work.
_PERMANENT = (
    r"--jinja|not supported|does not support|mmproj|cannot make get request|failed to load"
    r"|more system memory"
)
# The model wrote a broken call, and may well do better next time.
_BAD_SAMPLE = r"tool_use_failed|error parsing tool call|failed to parse (input|tool call)"
# Codes of failures inside a stream, which come with no status.
_FINAL_CODE = r"policy|residency|moderation|content_filter|invalid_prompt"
_REQUEST_CODE = rf"{_FINAL_CODE}|image|^invalid_|^unsupported_|validation"
_TRANSIENT_CODE = r"server|overload|timeout|unavailable|internal|api_error|capacity|slow_down"
REFUSES_TOOLS = (
    r"(not|n't) support (tool|function)|support tool use|--jinja|enable-auto-tool-choice"
    r"|(tools?|tool.(calling|use)|functions?( calling)?)\W* (is |are )?(currently )?"
    r"(not (supported|enabled)|unsupported)|(unsupported|unknown|unrecognized) [a-z ]*\W+tools\b"
)
_STATUS_OF_CODE = {
    "throttlingException": 429,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_START_SERVER = {"ollama": "start it with `ollama serve`, or set OLLAMA_HOST"}


class ServerError(ProviderError):
    """A `ProviderError` with what the retry layer and the adapters want to know besides."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        retries: int | None = None,
        said: str = "",
    ) -> None:
        super().__init__(kind, message, status=status, retry_after=retry_after)
        self.retries = retries  # how many more tries are worth making; None leaves it to the kind
        self.said = said  # the server's own words, in lower case
        self.raw = said  # the whole body, with any codes and figures
        self.final = False  # no change to the request's options could help
        #: The account's allowance of tokens for a minute, if this one request is larger.
        self.token_limit: int | None = None

    def mentions(self, pattern: str) -> bool:
        """Whether the server's own words match `pattern`."""
        return re.search(pattern, self.said) is not None


def refused(
    endpoint: Endpoint, status: int, body: bytes, headers: Mapping[str, str]
) -> ServerError:
    """The error for a reply that is not a 2xx."""
    is_binary = re.search(rb"[\0-\x08]", body[:200])
    text = "a body that is not text" if is_binary else body.decode(errors="replace")
    try:
        words = _words(msgspec.json.decode(text))
    except msgspec.DecodeError:
        words = re.sub(r"(?s)<(script|style).*?</\1>|<[^<>]*>", " ", text)
    if 300 <= status < 400:
        words = f"redirected to {headers.get('location', '?').partition('?')[0]}; check base_url"
    error = _classify(endpoint, status, words, text.lower(), _wait(headers, text))
    if headers.get("x-should-retry") == "false":
        error.retries = 0
    elif headers.get("x-should-retry") == "true" and error.kind == "bad_request":
        error.retries = 2
    return error


def failed_midway(endpoint: Endpoint, error: Any) -> ServerError:
    """The error for a failure reported inside a 200."""
    fields = error if isinstance(error, dict) else {}
    codes = [fields.get(name) for name in ("status_code", "code", "type", "status")]
    statuses = (_STATUS_OF_CODE.get(c) if isinstance(c, str) else c for c in codes)
    status = next((s for s in statuses if isinstance(s, int) and 400 <= s < 600), None)
    code = next((c.lower() for c in codes if isinstance(c, str)), "")
    if status is None:
        status = 400 if re.search(_REQUEST_CODE, code) else 500
    raw = to_json(error).decode()
    failure = _classify(endpoint, status, _words(error), raw.lower(), _wait({}, raw), midway=True)
    if status == 500 and code and not re.search(_TRANSIENT_CODE, code):
        failure.retries = 1 if failure.kind == "overload" else failure.retries
    return failure


def unreachable(endpoint: Endpoint, cause: str, proxy: str | None = None) -> ServerError:
    """The error for a request that was never sent. `proxy` is set if the fault was the proxy's."""
    if proxy:
        message = f"cannot reach {endpoint.address} through {proxy} ({_tidy(endpoint, cause)})"
        advice = "check the proxy, or name the host in NO_PROXY"
        return ServerError("connection", f"{message}: {advice}", retries=1)
    if "certificate" in cause.lower():
        advice = "to trust a private authority, set SSL_CERT_FILE"
        retries = 0
    elif endpoint.hosted:
        advice = "check the network and HTTPS_PROXY"
        retries = 2
    else:
        advice = _START_SERVER.get(endpoint.type, "check that it is running, and its address")
        retries = 1
    message = f"cannot reach {endpoint.address} ({_tidy(endpoint, cause)}): {advice}"
    return ServerError("connection", message, retries=retries)


def broken(endpoint: Endpoint, cause: str) -> ServerError:
    """The error for a reply that began and did not end."""
    message = f"the reply from {endpoint.name} broke off ({_tidy(endpoint, cause)})"
    return ServerError("connection", message)


def _classify(
    endpoint: Endpoint, status: int, words: str, raw: str, wait: float | None, midway: bool = False
) -> ServerError:
    kind = _kind(endpoint, status, raw, wait)
    # A model may be called `vision` or `thinking`, which says nothing about the failure.
    said = re.sub(rf"(?<!\w){re.escape(endpoint.model.lower())}(?!\w)", "model", words.lower())
    name = endpoint.name
    words = _tidy(endpoint, words)
    detail = words if midway else f"HTTP {status}: {words}".removesuffix(": ")
    match kind:
        case "auth":
            message = f"{name} refused access ({detail}): {_key_advice(endpoint)}"
        case "quota":
            later = f"; try again in {_duration(wait)}" if wait else ""
            message = f"{name} is out of quota ({detail}){later}"
        case "rate_limit":
            message = f"{name} is rate limited ({detail})"
        case "overflow":
            message = f"the prompt is too long for {name} ({detail})"
        case "overload":
            message = f"{name} failed ({detail})"
        case _ if status == 404 or re.search(_NO_MODEL, raw):
            message = f"{name} was not found ({detail}): {_model_advice(endpoint, raw)}"
        case _ if "more system memory" in raw:
            message = f"{name} does not fit in memory ({detail}): set a lower context_window"
        case _:
            message = f"{name} rejected the request ({detail})"
    retries = 2 if re.search(_BAD_SAMPLE, raw) else None
    error = ServerError(kind, message, status=status, retry_after=wait, retries=retries, said=said)
    error.raw = raw
    error.final = bool(retries or re.search(rf'"code":\s*"\w*({_FINAL_CODE})|{_NO_MODEL}', raw))
    if kind == "overflow":
        error.token_limit = _exceeded_allowance(raw)
    return error


def _exceeded_allowance(raw: str) -> int | None:
    """The limit in "Limit 30000, Requested 45000", if no wait could let the request through."""
    found = re.search(r"limit:? (\d+),(?: used:? \d+,)? requested:? ~?(\d+)", raw)
    return int(found[1]) if found and int(found[2]) > int(found[1]) > 0 else None


def _kind(endpoint: Endpoint, status: int, raw: str, wait: float | None) -> ErrorKind:
    if re.search(_BAD_SAMPLE, raw):  # first, as the body quotes the model, who may say anything
        return "bad_request"
    too_large = "request too large" in raw or _exceeded_allowance(raw)
    if status in (413, 429) and too_large and not re.search(r"requests per|\(rp[md]\)", raw):
        return "bad_request" if "output tokens per" in raw else "overflow"
    if status == 402 or re.search(_SPENT, raw) or (status == 429 and (wait or 0) > LONGEST_WAIT):
        return "quota"
    if status == 429:
        return "rate_limit"
    if status in (401, 403) or re.search(_BAD_KEY, raw):
        return "auth"
    silent_overflow = status == 400 and not raw.strip() and endpoint.profile.overflows_silently
    if status == 413 or silent_overflow or re.search(_OVERFLOW, raw):
        return "overflow"
    permanent = status == 501 or (status == 500 and re.search(_PERMANENT, raw))
    return (
        "overload" if (status >= 500 and not permanent) or status in (408, 409) else "bad_request"
    )


def _key_advice(endpoint: Endpoint) -> str:
    if endpoint.provider == "chatgpt":
        return "run `treadle login chatgpt`"
    if endpoint.key_command:
        return "check what its api_key_command prints"
    if endpoint.cloud and not endpoint.key:
        return "check that your cloud sign-in is current, and may use this model"
    return f"{'check' if endpoint.key else 'set'} {endpoint.key_variable or 'its api_key'}"


def _model_advice(endpoint: Endpoint, raw: str) -> str:
    if endpoint.cloud:
        return "check that a model or deployment of this name is enabled there"
    if "model" not in raw:
        return f"check the model's name and the address {endpoint.address}"
    if endpoint.type == "ollama":
        return f"check the name, or run `ollama pull {endpoint.model}`"
    return "check the model's name"


def _words(error: Any) -> str:
    """The message, from wherever this vendor puts it."""
    if isinstance(error, list):
        return "; ".join(map(_words, error))
    if not isinstance(error, dict):
        return str(error)
    inner = next(filter(None, map(error.get, ("error", "message", "Message", "detail"))), None)
    words = _words(inner) if inner else msgspec.json.encode(error).decode()
    metadata = error.get("metadata")  # a gateway's report of what the real provider said
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    return f"{words}: {upstream}" if upstream else words


def without_secrets(endpoint: Endpoint, text: str) -> str:
    """`text` with the endpoint's keys, tokens and header values starred out."""
    for secret in sorted(endpoint.secrets, key=len, reverse=True):
        if len(secret) >= 6:  # a shorter one is a placeholder, and may be a common word
            text = text.replace(secret, "***")
    return re.sub(r"eyJ[\w-]+\.[\w.-]+", "***", text)  # a sign-in's token


def _tidy(endpoint: Endpoint, words: str) -> str:
    words = " ".join(strip_controls(without_secrets(endpoint, words)).split()).rstrip(".")
    return words if len(words) <= 400 else f"{words[:400]}..."


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that the server asks us to wait."""
    number = r"\d+(?:\.\d+)?"
    if re.fullmatch(number, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if re.fullmatch(number, after := headers.get("retry-after", "")):
        return float(after)
    if after:
        from email.utils import mktime_tz, parsedate_tz

        if date := parsedate_tz(after):
            return max(0.0, mktime_tz(date) - time.time())
    if hint := re.search(rf'"(?:retryDelay|resets_in_seconds)":\s*"?({number})', body):
        return float(hint[1])
    # "Please try again in 1m30.5s", "... in 200ms", "retry after 34 seconds".
    amount = rf"({number}) ?(ms|millisecond|s|m|h)[a-z]* ?"
    if phrase := re.search(rf"(?:try again|retry) (?:in|after) (?:{amount})+", body.lower()):
        units = {"ms": 0.001, "millisecond": 0.001, "s": 1, "m": 60, "h": 3600}
        return sum(float(count) * units[unit] for count, unit in re.findall(amount, phrase[0]))
    return None


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"
