"""What must be appended to turn the stored conversation into the live one."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from treadle.llm.conversation import Conversation
from treadle.llm.messages import Json, copy_json
from treadle.session import records
from treadle.session.records import Change
from treadle.session.words import own_words


def changes(
    stored: Conversation, live: Conversation, number: int, awaiting_prompt: bool
) -> Iterator[Change]:
    """`number` is for the next message. The work does not depend on the length of the history."""
    if not _extends(live, stored):
        stranger = live.id != stored.id
        carried = live.messages if stored.messages and not stranger else []
        context = records.Context(live.context, list(carried), live.id if stranger else None)
        yield context
        stored = replace(stored)  # shallow is enough: a new context changes nothing in place
        records.apply(context, stored)
    if live.system != stored.system or live.tools != stored.tools:
        yield records.Setup(live.system, list(live.tools))
    new = live.messages[len(stored.messages) :]
    for offset, message in enumerate(new):
        # Words that join a running turn steer it. In a history that arrives whole, they can only
        # be told from a prompt by the results that they travel with.
        begins = awaiting_prompt if len(new) == 1 else not message.results
        prompt = begins and bool(own_words(message))
        yield records.Entry(number + offset, round(time.time(), 3), message, prompt)
    progress = {} if new else stored.progress
    for call_id, result in live.progress.items():
        if call_id not in progress or progress[call_id] != result:
            yield records.Finished(result) if result else records.Started(call_id)
    if live.context_tokens != stored.context_tokens:
        yield records.Size(live.context_tokens)
    if live.notes != stored.notes:
        yield records.Notes(list(live.notes))
    if live.state != stored.state:
        yield from _state_changes(stored.state, live.state)


def _extends(live: Conversation, stored: Conversation) -> bool:
    count = len(stored.messages)
    if (live.id, live.context) != (stored.id, stored.context) or len(live.messages) < count:
        return False
    if count and live.messages[count - 1] != stored.messages[-1]:
        return False
    return len(live.messages) > count or stored.progress.keys() <= live.progress.keys()


def _state_changes(stored: dict[str, Json], live: dict[str, Json]) -> Iterator[records.State]:
    for name in stored.keys() - live.keys():
        yield records.State(name, removed=True)
    for name, section in live.items():
        if section != stored.get(name):
            old = stored.get(name, {})
            changed = {k: v for k, v in section.items() if k not in old or old[k] != v}
            # Seams change their values in place, so what is kept for comparison must be a copy.
            yield records.State(name, copy_json(changed), list(old.keys() - section.keys()))
