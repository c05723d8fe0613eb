"""What has been approved for one call, as typed facts that no other guardrail sets by chance."""

from weakref import WeakKeyDictionary

from msgspec import Struct

from treadle.tools import RunContext


class Approvals(Struct):
    """What one guardrail has decided about a call, for those that come after it."""

    #: A hook allowed the call, so it needs no question, unless a rule asks for one.
    by_hook: bool = False
    #: Permissions allowed it to change a file outside the project.
    outside_project: bool = False
    #: The user was asked about the call, and told that its host is a private one.
    private_host: bool = False


_by_call: WeakKeyDictionary[RunContext, Approvals] = WeakKeyDictionary()


def approvals_of(ctx: RunContext) -> Approvals:
    """The approvals of the call that `ctx` belongs to. A call that is edited starts with none."""
    return _by_call.setdefault(ctx, Approvals())
