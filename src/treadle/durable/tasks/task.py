"""A coding task, and the report on it."""

import base64
import re
from typing import Annotated

from msgspec import Meta, Struct

from treadle.errors import ConfigError
from treadle.storage import require_format

FORMAT_VERSION = 1
KIND = "task"
NAME = r"\w[\w.+=@-]{0,79}"
NAME_RULE = "up to 80 letters, digits and . _ + = @ -, starting with a letter or digit"
PROTOCOLS = ("https", "http", "ssh", "git", "file")
_Count = Annotated[int, Meta(ge=1)]
_Amount = Annotated[float, Meta(gt=0, le=1e9)]


class Task(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = FORMAT_VERSION
    id: str
    repository: str
    commit: str
    prompt: str
    check: str | None = None
    model: str | None = None
    attempts: _Count | None = None
    max_rounds: _Count | None = None
    max_cost: _Amount | None = None
    max_tokens: _Count | None = None
    timeout: _Amount | None = None
    unattended: bool = False  # deny what would wait for a review

    def __post_init__(self) -> None:
        require_format("it", self.version, FORMAT_VERSION, ConfigError)
        for name in ("repository", "commit", "prompt", "check"):
            text = getattr(self, name)
            if text is not None and (not text.strip() or "\0" in text):
                raise ConfigError(
                    f"{name} {'holds a NUL character' if text.strip() else 'is empty'}"
                )
        if not re.fullmatch(NAME, self.id) or len(self.id.encode()) > 100:
            raise ConfigError(f"the id {self.id!r} must be {NAME_RULE}")
        scheme = re.match(r"([\w+.-]+)(://|::)", self.repository)
        known_way = not scheme or (scheme[1] in PROTOCOLS and scheme[2] == "://")
        if self.repository[0] == "-" or not self.repository.isprintable() or not known_way:
            raise ConfigError(f"repository must be a path, or a URL for {', '.join(PROTOCOLS)}")
        if not re.fullmatch(r"\w[\w./+@~^-]*", self.commit):
            raise ConfigError(f"commit must be a hash, branch or tag, not {self.commit!r}")
        if self.attempts and not self.check:
            raise ConfigError("attempts needs a check")


class Report(Struct, frozen=True, kw_only=True):
    """The output of a task's job."""

    version: int = FORMAT_VERSION
    base: str  # the full hash of the commit that the patch is against
    patch_base64: str
    files: list[str]
    changed_tests: list[str]  # a pass means less if there are any
    passed: bool | None  # None if no check ran to its end
    attempts: int
    feedback: str  # of the last check, if it failed
    text: str  # the agent's last words
    model: str | None
    seconds: float

    @property
    def patch(self) -> bytes:
        return base64.b64decode(self.patch_base64)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
