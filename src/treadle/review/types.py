"""A question for a person, and the answer."""

import hashlib
from typing import Any, Literal, Protocol, Self, get_args

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.llm.text import to_json

Risk = Literal["low", "medium", "high"]
RISKS: tuple[Risk, ...] = ("low", "medium", "high")
Decision = Literal["approve", "deny", "edit"]


class ReviewRequest(Struct, frozen=True, kw_only=True, eq=False):
    """A question for a person. Answer it with `approve`, `deny`, `edit` or `answer`."""

    id: str
    step: str  # the id of the tool call or workflow step that waits
    action: str  # the name of its tool or node
    payload: dict[str, Any]  # its arguments
    summary: str  # why a person is asked
    risk: Risk = "medium"
    details: dict[str, Any] = {}  # what helps the person decide, such as a diff
    agent: str | None = None  # the child that asks
    run_id: str | None = None  # of the run that waits; a stored one is resumed by it
    checkpoint_id: str | None = None  # where a stored run waits, to fork it from

    def __eq__(self, other: object) -> bool:
        """It is the same question wherever it is stored."""
        if not isinstance(other, ReviewRequest):
            return NotImplemented
        names = set(self.__struct_fields__) - {"run_id", "checkpoint_id"}
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def __ne__(self, other: object) -> bool:
        return not self == other

    @classmethod
    def about(
        cls,
        step: str,
        action: str,
        payload: dict[str, Any],
        summary: str,
        risk: Risk = "medium",
        details: dict[str, Any] | None = None,
    ) -> Self:
        """A request whose id is a digest of the question.

        The same question has the same id in any process, and an answer cannot be reused once the
        arguments or the policy's reasons have changed.
        """
        question = to_json([step, action, payload, summary, risk], order="sorted")
        return cls(
            id=f"review_{hashlib.sha256(question).hexdigest()[:24]}",
            step=step,
            action=action,
            payload=payload,
            summary=summary,
            risk=risk,
            details=details or {},
        )

    def approve(
        self, comment: str = "", *, always: bool = False, for_session: bool = False
    ) -> "Review":
        """Let it run as it is. `always` asks that the question is not put again."""
        return Review(self.id, "approve", comment, always=always, for_session=for_session)

    def deny(self, comment: str = "") -> "Review":
        """Refuse it. The model reads the comment."""
        return Review(self.id, "deny", comment)

    def edit(self, patch: dict[str, Any], comment: str = "") -> "Review":
        """Let it run with the top-level arguments in `patch` replaced."""
        return Review(self.id, "edit", comment, patch)

    def answer(self, value: Any) -> "Review":
        """Give the value that a workflow asked for. `details["schema"]` says what fits."""
        if hasattr(value, "model_dump"):
            value = value.model_dump(mode="json", by_alias=True)
        return self.edit({"value": value})


class Review(Struct, frozen=True, omit_defaults=True):
    """The answer to the request with the id `request_id`."""

    request_id: str
    decision: Decision
    comment: str = ""
    patch: dict[str, Any] = {}  # with `edit`: the arguments to replace
    always: bool = False  # the person does not want to be asked this again
    reviewer: str = ""
    for_session: bool = False  # the person allows the like until the session ends

    def __post_init__(self) -> None:
        if self.decision not in (decisions := get_args(Decision)):
            raise ConfigError(f"a decision is one of {', '.join(decisions)}, not {self.decision!r}")


class Reviewer(Protocol):
    """Whoever answers review requests: a person at a terminal, a web page or a policy."""

    async def review(self, request: ReviewRequest) -> Review | None:
        """Decide, or return None to pause the run until someone does."""
