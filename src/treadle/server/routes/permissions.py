"""The reviews that wait, and their answers."""

import asyncio

from treadle.coder.permissions import Remembering
from treadle.errors import ConfigError
from treadle.server.bodies import Decide, Permissions, Remembered
from treadle.server.operation import SESSION, Call, Operations

operations = Operations()


@operations.add("GET", f"{SESSION}/permissions", {200: Permissions})
async def list_permissions(call: Call) -> Permissions:
    """The reviews that wait for an answer."""
    return Permissions(call.loaded.reviews.requests)


@operations.add(
    "POST", f"{SESSION}/permissions/{{request_id}}", {204: None, 200: Remembered}, Decide
)
async def answer_permission(call: Call, body: Decide) -> Remembered | None:
    """Allow, edit or deny a call. With `always`, the answer says whether a rule was saved."""
    session = call.loaded.session
    reviews = call.loaded.reviews
    if (body.always or body.patch or body.for_session) and not body.allow:
        raise ConfigError("`always`, `for_session` and `patch` need `allow` to be true")
    if body.always and body.patch:
        raise ConfigError("give `always` or `patch`, not both: the rule is for the call as it was")
    request = reviews.find(call.request.path_params["request_id"])
    if not body.allow:
        reviews.answer(request.deny(body.reason))
    elif body.patch:
        reviews.answer(request.edit(body.patch, body.reason))
    elif body.always:
        # The request is settled before the rule is saved, so no other answer can come between.
        saving = asyncio.create_task(session.get(Remembering).remember(request))
        reviews.answer(request.approve(body.reason), after=saving)
        problem = await asyncio.shield(saving)
        return Remembered(True, problem is None, problem)
    else:
        reviews.answer(request.approve(body.reason, for_session=body.for_session))
    return None
