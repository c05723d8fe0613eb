"""Markdown files as people write them: instructions, skills, commands and agents.

Their front matter only resembles YAML (`description: Use when: ...`, `hint: [a] [b]`), so each
key is read by itself, and YAML is asked only about a value that is plainly written in it.
"""

import json
import re
import stat
from pathlib import Path
from typing import Any

from msgspec import Struct

from treadle.decoding import decode_loosely
from treadle.errors import TreadleError

MAX_BYTES = 1_000_000
_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


class DocumentError(TreadleError):
    """Says why, without the file's name."""


class Document(Struct, frozen=True):
    """A Markdown file: the keys of its front matter, and the text after that."""

    fields: dict[str, str]  # as written; keys are lower case, with - for _
    body: str

    def text(self, key: str) -> str:
        """Prose, on one line. A # in it is no comment."""
        written = self.fields.get(key, "").strip()
        if written[:1] in ('"', "'"):
            written = _unquote(written)
        elif header := re.match(r"[|>][+\-\d]*[ \t]*(#.*)?(\n|$)", written):
            written = written[header.end() :]
        return " ".join(written.split())

    def word(self, key: str) -> str:
        """A short value, such as a name, without a comment after it."""
        return _unquote(re.sub(r"(^|\s)#.*", "", self.fields.get(key, "")).strip())

    def flag(self, key: str, default: bool) -> bool:
        """A yes or a no, in any usual spelling."""
        if not (word := self.word(key)):
            return default
        if word.lower() not in _TRUTH:
            raise DocumentError(f"{key} must be true or false, not {word!r}")
        return _TRUTH[word.lower()]

    def words(self, key: str) -> list[str] | None:
        """A list in any of its spellings: `a, b`, `a b`, `[a, b]` or `- a`. None if absent."""
        if key not in self.fields:
            return None
        written = re.sub(r"(^|\s)#.*", "", self.fields[key])
        items = re.findall(r"""[^\s,\[\]"'(]+(?:\((?:[^()]|\([^()]*\))*\))?""", written)
        return [item for item in items if item != "-"]

    def globs(self, key: str) -> list[str]:
        """File patterns: a list, or text split at the commas outside braces."""
        written = re.sub(r"(^|\s)#.*", "", self.fields.get(key, "")).strip()
        if written[:1] == "[" and written[-1:] == "]":
            written = written[1:-1]
        lines = (re.sub(r"^\s*(-(\s|$)|[|>][+-]?$)", "", line) for line in written.split("\n"))
        items = (item for line in lines for item in re.findall(r"(?:\{[^{}]*\}|[^,])+", line))
        patterns = (item.strip().strip(_QUOTES).strip() for item in items)
        return [re.sub(r"\\+(?=[\w*])", "/", p) for p in patterns if p not in ("", "null", "~")]

    def data(self, key: str) -> Any:
        """A nested value, which must be real YAML. `key` may be spelt with or without dashes."""
        written = next((v for k, v in self.fields.items() if k.replace("-", "") == key), "")
        if not written.strip():
            return None
        import yaml

        try:
            # Through JSON, so that it holds no dates, and no aliases that expand without end.
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(f"{key}:{written}")):
                raise DocumentError(f"its {key} cannot use YAML aliases")
            return json.loads(json.dumps(yaml.safe_load(f"{key}:{written}")[key], default=str))
        except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
            problem = getattr(error, "problem", None) or "it cannot be read"
            raise DocumentError(f"its {key} is not valid YAML: {problem}") from None

    def hooks(self) -> dict[str, Any]:
        """Its `hooks`, by event. Raises `DocumentError` rather than drop a guard."""
        hooks = self.data("hooks") or {}
        if not isinstance(hooks, dict):
            raise DocumentError("its hooks must be listed by event, as in the settings")
        return hooks


def read_text(path: Path) -> str:
    """The text of a small file in any usual encoding, with \\n line ends."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise DocumentError("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DocumentError(error.strerror or "it cannot be read") from error
    if len(data) > MAX_BYTES:
        raise DocumentError(f"it is over {MAX_BYTES // 1_000_000} MB")
    text = decode_text(data)
    if "\0" in text:
        raise DocumentError("it is not text")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")


def memory_excerpt(text: str) -> str:
    """As much of a `MEMORY.md` as Claude Code puts in the prompt, and word of the rest."""
    excerpt = "\n".join(text.strip().split("\n")[:200])[:25_000]
    return (
        excerpt if excerpt == text.strip() else f"{excerpt}\n[The file goes on. Read it for more.]"
    )


def read_document(path: Path) -> Document:
    """Read and parse a file. Raises `DocumentError`."""
    return parse_document(read_text(path))


def parse_document(text: str) -> Document:
    """Split off the front matter, if there is any. Raises `DocumentError` if it never ends."""
    opening = re.match(r"\s*---+[ \t]*\n", text)
    if not opening:
        return Document({}, text.strip())
    rest = text[opening.end() :]
    # A rule inside a block value is indented further than the opening one.
    margin = re.escape(opening[0].rstrip("- \t\n").rpartition("\n")[2])
    closing = re.search(rf"^{margin}(---+|\.\.\.)[ \t]*$", rest, re.MULTILINE)
    fields = _read_fields(rest[: closing.start()] if closing else rest.partition("\n")[0])
    if closing is None and fields:
        raise DocumentError("its front matter has no closing ---")
    if closing is None or not (fields or not rest[: closing.start()].strip()):
        return Document({}, text.strip())  # it merely starts with a rule
    return Document(fields, rest[closing.end() :].strip())


def _read_fields(block: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    key = margin = None
    for line in block.split("\n"):
        entry = re.match(r"""(\s*)["']?([A-Za-z][\w-]*)["']?\s*:(?!//)(.*)""", line)
        if entry and margin in (None, entry[1]):
            margin = entry[1]
            name = entry[2].lower().replace("_", "-")
            # An unindented line of prose can look like a key: the first of a name stands.
            if name not in fields:
                key = name
                fields[name] = entry[3]
                continue
        if key is not None and not line.startswith("#"):
            fields[key] += f"\n{line}"
    return fields


def _unquote(written: str) -> str:
    quote = written[:1]
    if quote not in ('"', "'"):
        return written
    inner = written[1:-1]
    if written.endswith(quote) and quote not in inner and "\\" not in inner:
        return inner
    import yaml

    try:
        value: Any = yaml.load(written, yaml.BaseLoader)
    except yaml.YAMLError:
        value = None
    if isinstance(value, str):
        return value
    return inner if written.endswith(quote) else written


def decode_text(data: bytes) -> str:
    """Text in any encoding that people save such files in."""
    return decode_loosely(data)
