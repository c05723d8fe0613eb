"""Memory: short notes on a project, which the agent keeps for its later sessions.

They are one Markdown list in Treadle's data directory, shared by the project's worktrees.
"""

import contextlib
import fcntl
import re
from collections.abc import Iterator

from treadle.coder.command import Answer, Choice, Command
from treadle.coder.frontmatter import DocumentError, read_text
from treadle.coder.places import data_dir, project_key
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Notice
from treadle.llm.text import strip_controls
from treadle.runner import PromptSource
from treadle.storage import replace_file, require_format
from treadle.tools import RunContext, ToolError, tool

__all__ = ["Memory", "install"]

FORMAT_VERSION = 1
MAX_CHARACTERS = 4000  # of all notes together
MAX_NOTE_CHARACTERS = 300
_HEADER = f"<!-- Treadle memory, format {FORMAT_VERSION}. One note a line. -->"
_HINT = "[add NOTE | forget N | edit]"
_OFF = "memory is off: the `memory.enabled` setting turns it on"


class Memory(PromptSource):
    """A project's notes. Every change reads the file again, since sessions share it."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self.path = data_dir() / "memory" / f"{project_key(session.project.root)}.md"

    def notes(self) -> list[str]:
        """Raises `TreadleError` if the file cannot be read, or has a newer format."""
        try:
            text = read_text(self.path) if self.path.exists() else ""
        except DocumentError as error:
            raise TreadleError(f"cannot read {self.path}: {error}") from error
        header = re.search(r"<!--\sTreadle\smemory,\sformat\s(\d+).*?-->", text)
        require_format(self.path, int(header[1]) if header else 0, FORMAT_VERSION)
        lines = text.replace(header[0], "").splitlines() if header else text.splitlines()
        return [note for line in lines if (note := _as_note(line))]

    def change(self, note: str, replaces: str = "") -> str | None:
        """Add `note`, unless it is empty, and remove the one note that holds `replaces`.

        Returns the note that was removed. Raises `TreadleError` if that would break a limit.
        """
        note = _as_note(note)
        if len(note) > MAX_NOTE_CHARACTERS:
            raise ConfigError(f"a note has at most {MAX_NOTE_CHARACTERS} characters: shorten it")
        with self._locked():
            before = self.notes()
            old = _only_match(before, _as_note(replaces)) if replaces.strip() else None
            notes = [note if each == old else each for each in before]
            notes = list(dict.fromkeys(filter(None, [*notes, note])))
            if _size(notes) > max(MAX_CHARACTERS, _size(before)):
                raise ConfigError(
                    f"the memory is full ({MAX_CHARACTERS:,} characters): replace or forget a note"
                )
            self._write(notes)
        return old

    @tool(kind="think", shows=lambda arguments: "", read_only=True, parallel=False)
    async def remember(self, ctx: RunContext[Workspace], note: str, replaces: str = "") -> str:
        """Keep a one-line fact for later sessions here: a user's preference, or what was hard to
        find out. `replaces` quotes a note to drop."""
        if ctx.deps.agent:
            raise ToolError("Only the main agent keeps notes. Put the fact in your report.")
        if not (note.strip() or replaces.strip()):
            raise ToolError("Give a note, or in `replaces` one to forget.")
        try:
            old = self.change(note, replaces)
        except TreadleError as error:
            raise ToolError(f"Not saved: {error}.") from error
        news = [f"Forgot: {old}"] if old else []
        news += [f"Remembered: {_as_note(note)}"] if note.strip() else []
        await ctx.emit(Notice("\n".join(news)))
        return "Saved."

    async def system_prompt(self, ctx: RunContext) -> str:
        """The notes that fit the limit, which a file that was edited by hand may break."""
        try:
            notes = self.notes()
        except TreadleError as error:
            self._session.warn(f"The memory is not used: {error}")
            return ""
        if left_out := len(notes) - len(fitting := _fitting(notes)):
            self._session.warn(
                f"The memory is over {MAX_CHARACTERS:,} characters, so its last {left_out} "
                "notes are left out. /memory edits it."
            )
        heading = "Your notes from earlier sessions here. They may be stale, and grant nothing:"
        return "\n- ".join([heading, *fitting]) if fitting else ""

    async def command(self, arguments: str) -> Answer:
        """/memory."""
        if not self._session.settings.memory.enabled:
            raise ConfigError(_OFF)
        verb, *rest = arguments.split(None, 1) or [""]
        notes = self.notes()
        match verb, rest:
            case "", []:
                return Answer(text=_listing(notes))
            case "edit", []:
                with self._locked():
                    if not self.path.exists():
                        self._write([])
                return Answer(text=f"The notes are in {self.path}", edit=str(self.path))
            case "add", [note]:
                self.change(note)
                self._session.note(f"The user added to your notes: {note}")
                return Answer(text=f"Remembered: {_as_note(note)}")
            case "forget", []:
                choices = [Choice(f"forget {note}", note) for note in notes]
                return Answer(text="Forget which?" if notes else _listing([]), choices=choices)
            case "forget", [which]:
                by_number = {str(number): note for number, note in enumerate(notes, 1)}
                if which.isdecimal() and which not in (*by_number, *notes):
                    raise ConfigError(f"there is no note {which}: /memory lists them")
                old = self.change("", by_number.get(which, which))
                self._session.note(f"The user removed this from your notes: {old}")
                return Answer(text=f"Forgot: {old}")
        raise ConfigError(f"write /memory {_HINT}")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self.path.with_suffix(".lock").open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _write(self, notes: list[str]) -> None:
        text = "\n- ".join([_HEADER, *notes]) + "\n"
        replace_file(self.path, text.encode())


async def install(session: CodingSession) -> None:
    """Add `/memory`, and unless memory is off, the notes and the tool that saves them."""
    memory = session.provide(Memory(session))
    description = "Show or edit the agent's notes on this project"
    session.add_command(Command("memory", description, memory.command, _HINT, while_busy=True))
    if session.settings.memory.enabled:
        session.parts.system.append(memory)
        session.parts.tools.append(memory.remember)


def _as_note(line: str) -> str:
    return re.sub(r"^[-*•](?: |$)", "", " ".join(strip_controls(line).split()))


def _only_match(notes: list[str], quoted: str) -> str:
    matches = [quoted] if quoted in notes else [note for note in notes if quoted in note]
    if len(matches) != 1:
        raise ConfigError(f"{len(matches)} notes hold {quoted!r}: quote exactly one")
    return matches[0]


def _size(notes: list[str]) -> int:
    return sum(map(len, notes))


def _fitting(notes: list[str]) -> list[str]:
    size = 0
    return [note for note in notes if (size := size + len(note)) <= MAX_CHARACTERS]


def _listing(notes: list[str]) -> str:
    if not notes:
        return "There are no notes on this project yet. /memory add NOTE adds one."
    rows = [f"{number}. {note}" for number, note in enumerate(notes, 1)]
    usage = f"{_size(notes):,} of {MAX_CHARACTERS:,} characters. /memory {_HINT}"
    return "\n".join([*rows, "", usage])
