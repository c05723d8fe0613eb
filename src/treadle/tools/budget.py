"""Limits on a run, and the account that holds it and its children to them."""

import math
import time
from collections.abc import Iterator

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.llm.usage import Usage

LAST_FRACTION = 0.2
LAST_ROUNDS = 5
LAST_SECONDS = 30


class Limits(Struct, frozen=True, kw_only=True):
    """The most that a run may spend, its children included. None means no limit.

    Time cuts a run short; the others are checked before each request.
    """

    rounds: int | None = 200
    seconds: float | None = None
    cost: float | None = None  # US dollars
    tokens: int | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ConfigError(f"the limit on {name} must be above zero, not {value!r}")


class Budget:
    """What has been spent against `limits`. All that is spent here counts against `parent` too."""

    def __init__(self, limits: Limits, parent: "Budget | None" = None) -> None:
        self.limits = limits
        self.parent = parent
        self.usage = Usage()
        self.rounds = 0
        self._started = time.monotonic()
        self._warned = False
        self._asked: float | None = None  # when the latest request went out
        self._slowest_reply = 0.0  # seconds

    def count_round(self) -> None:
        """Count one request."""
        for budget in self._chain():
            budget.rounds += 1
        self._asked = time.monotonic()

    def charge(self, usage: Usage) -> None:
        """Count a request's tokens and cost."""
        for budget in self._chain():
            budget.usage += usage
        if self._asked is not None:
            self._slowest_reply = max(self._slowest_reply, time.monotonic() - self._asked)
            self._asked = None

    @property
    def limits_cost(self) -> bool:
        """Whether this budget or a wider one has a limit on cost."""
        return any(budget.limits.cost is not None for budget in self._chain())

    @property
    def seconds_left(self) -> float | None:
        """The time until the nearest limit on time, if there is one."""
        left = [limit - used for cause, used, limit in self._accounts() if cause == "time"]
        return min(left, default=None)

    @property
    def seconds_until_warning(self) -> float | None:
        """How long a tool may wait and still leave the model time to wrap up."""
        times = [(used, limit) for cause, used, limit in self._accounts() if cause == "time"]
        return min((limit - used - self._time_margin(limit) for used, limit in times), default=None)

    def spent(self) -> tuple[str, str] | None:
        """The cause and a description of a limit that has been reached."""
        if any(b.usage.cost is None and b.limits.cost is not None for b in self._chain()):
            return "cost", "a model with no known price answered, so the cost limit cannot be kept"
        for cause, used, limit in self._accounts():
            if used >= limit:
                return cause, f"reached the limit of {_amount(cause, limit)}"
        return None

    def nearly_spent(self) -> str | None:
        """What is left of a limit that is close."""
        for cause, used, limit in self._accounts():
            margin = limit * LAST_FRACTION
            if cause == "rounds":
                margin = max(1, min(LAST_ROUNDS, margin))
            elif cause == "time":
                margin = self._time_margin(limit)
            if used > 0 and 0 < limit - used <= margin < math.inf:
                return _amount(cause, limit - used)
        return None

    def first_warning(self) -> bool:
        """True once among all the runs that share a budget, so that a person is told only once."""
        *_, widest = self._chain()
        first = not widest._warned
        widest._warned = True
        return first

    def _time_margin(self, limit: float) -> float:
        """The warning can only go with a request, so it must leave time for two replies."""
        needed = max(min(LAST_SECONDS, 0.4 * limit), 2.5 * self._slowest_reply)
        return max(limit * LAST_FRACTION, min(needed, 0.6 * limit))

    def _chain(self) -> Iterator["Budget"]:
        budget: Budget | None = self
        while budget is not None:
            yield budget
            budget = budget.parent

    def _accounts(self) -> Iterator[tuple[str, float, float]]:
        for budget in self._chain():
            limits = budget.limits
            if limits.cost is not None:
                yield "cost", budget.usage.cost or 0.0, limits.cost
            if limits.tokens is not None:
                yield "tokens", budget.usage.total_tokens, limits.tokens
            if limits.seconds is not None:
                yield "time", time.monotonic() - budget._started, limits.seconds
            if limits.rounds is not None:
                yield "rounds", budget.rounds, limits.rounds


def _amount(cause: str, value: float) -> str:
    if cause == "cost":
        return f"${value:.2f}" if value >= 0.1 else f"${value:.2g}"
    unit = "second" if cause == "time" else cause.removesuffix("s")
    number = f"{value:,.0f}" if value >= 1 else f"{value:.1g}"
    return f"{number} {unit}{'' if number == '1' else 's'}"
