"""`/rewind`: going back to just before an earlier prompt."""

from treadle.coder.command import Answer, Choice
from treadle.coder.session import CodingSession
from treadle.coder.store.catalog import local_time
from treadle.coder.store.service import Store
from treadle.coder.undo import Undo
from treadle.coder.undo.service import STATE as UNDO
from treadle.errors import ConfigError
from treadle.session.records import Entry
from treadle.session.words import one_line, own_words

FILES_ARE_AHEAD = (
    "The user took the conversation back to this point. Files may still hold changes that were "
    "made after it, so read them before you rely on them."
)
WHAT = {
    "both": ("Conversation and files", "As if the prompt had never been sent"),
    "conversation": ("Conversation only", "The files stay as they are now"),
    "files": ("Files only", "The model remembers, and is told"),
}


async def rewind(session: CodingSession, arguments: str) -> Answer:
    store = session.get(Store)
    stored = store.path.exists() or session.conversation.messages
    entries = (await store.read(session.conversation)).entries if stored else []
    prompts = [entry for entry in entries if entry.prompt]
    if not prompts:
        return Answer(text="There is no prompt to go back to.")
    if not arguments:
        choices = [_choice(place, entry) for place, entry in enumerate(prompts, 1)]
        return Answer(text="Go back to just before which prompt?", choices=choices[::-1])
    place, what = _parse(arguments, len(prompts))
    if not what:
        choices = [Choice(f"{place} {name}", *words) for name, words in WHAT.items()]
        return Answer(text="What should go back?", choices=choices)
    return await _go_back(session, prompts[place - 1], what)


def _choice(place: int, entry: Entry) -> Choice:
    return Choice(str(place), one_line(own_words(entry.message)), local_time(entry.time))


def _parse(arguments: str, count: int) -> tuple[int, str]:
    number, _, what = " ".join(arguments.split()).partition(" ")
    if number not in map(str, range(1, count + 1)):
        raise ConfigError(f"give a prompt's number, from 1 to {count}: /rewind alone lists them")
    if what and what not in WHAT:
        raise ConfigError(f"give conversation, files or both, not {what!r}")
    return int(number), what


async def _go_back(session: CodingSession, prompt: Entry, what: str) -> Answer:
    # Files first: undo may refuse, and then nothing must have changed.
    report = None if what == "conversation" else await session.get(Undo).undo_since(prompt.time)
    if what == "files" and report:
        return Answer(text=report.text)
    store = session.get(Store)
    branch = await store.set_aside(session.conversation)
    session.require_idle()  # something may have woken the session meanwhile
    conversation = store.file.rewind(prompt.number)
    if UNDO in session.conversation.state:  # the files' history goes on, whatever the model recalls
        conversation.state[UNDO] = session.conversation.state[UNDO]
    if report is None:
        conversation.notes.append(FILES_ARE_AHEAD)
    elif not report.ok or report.not_restored:  # `ok` overlooks new ignored files
        told = session.get(Undo).for_model(report)
        conversation.notes.append(f"{FILES_ARE_AHEAD} Undoing them reported:\n{told}")
    session.conversation = conversation
    await session.save()
    lines = [
        f"Went back to just before: {one_line(own_words(prompt.message))}",
        f"The conversation as it was is kept: /resume {branch}",
        *([report.text] if report else []),
    ]
    return Answer(text="\n".join(lines), draft=own_words(prompt.message))
