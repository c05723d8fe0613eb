"""How instructions reach the model: in the prompt, or as a note once they come to apply."""

import hashlib
from pathlib import Path
from typing import Any

from treadle.coder.instructions.finding import Finder
from treadle.coder.instructions.loader import Conditional, Loaded
from treadle.coder.instructions.style import style_prompt
from treadle.coder.places import folders_down
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.llm import ToolUse
from treadle.llm.text import escape_surrogates
from treadle.runner import Guardrail, PromptSource, Result
from treadle.tools import RunContext, ToolOutput

#: The section of a conversation's state that has each file which the model has been given.
STATE = "instructions"
#: The one that has a digest of each file of the system prompt, as the model last heard it.
_HEARD = "instructions_heard"


class Instructions(Guardrail, PromptSource):
    """As a guardrail it watches which files the agent touches, and never denies."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._resumed = session.conversation.system is not None
        #: By a workspace's root: the folders that were searched, and the rules found in them.
        self._searched: dict[Path, set[Path]] = {}
        self._conditional: dict[Path, list[Conditional]] = {}

    async def system_prompt(self, ctx: RunContext[Workspace]) -> str:
        workspace = ctx.deps
        loader = Finder(self._session, workspace).at_start()
        self._conditional[workspace.root] = loader.conditional
        self._searched[workspace.root] = set()
        # A new context has seen no subfolder's files.
        ctx.conversation.state[STATE] = {_key(path): True for path in loader.seen}
        ctx.conversation.state[_HEARD] = _digests(loader.loaded)
        style = "" if workspace.agent else style_prompt(self._session, loader.problems)
        for problem in () if workspace.agent else loader.problems:
            self._session.warn(problem)
        heading = "Follow these instructions from the user. Later ones take precedence."
        return "\n\n".join(filter(None, [style, _render(heading, loader.loaded)]))

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext[Workspace]) -> None:
        """Tell the model the instructions for each file and folder that a call has touched."""
        if ctx.tool and not output.is_error:
            for path in ctx.tool.paths(call.input):
                self._enter(ctx.deps.resolve(path), ctx)

    async def tell_changes(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """A resumed session keeps its prompt, so files that changed since arrive as a note."""
        session = self._session
        conversation = session.conversation
        if self._resumed and (system := conversation.system) is not None:
            loaded = Finder(session, session.workspace).at_start().loaded
            now = _digests(loaded)
            # An earlier release kept no digests, but its prompt has the text.
            same = [file for file in loaded if escape_surrogates(file.text) in system]
            heard = conversation.state.get(_HEARD) or _digests(same)
            changed = [
                file for file in loaded if heard.get(_key(file.path)) != now[_key(file.path)]
            ]
            heading = "These instructions from the user are new, or replace their earlier text:"
            if changed:
                session.note(_render(heading, changed))
            if gone := sorted(heard.keys() - now.keys()):
                session.note(
                    f"The instructions from these files no longer apply: {', '.join(gone)}"
                )
            conversation.state[_HEARD] = now
        self._resumed = False
        return await proceed(turn)

    def report(self) -> str:
        """The files in use, those that wait for a match, and why any were left out."""
        session = self._session
        loader = Finder(session, session.workspace).at_start()
        lines = [f"{file.path} ({len(file.text):,} characters)" for file in loader.loaded]
        lines += (f"{rule.path} (for {', '.join(rule.globs)})" for rule in loader.conditional)
        if style := style_prompt(session, loader.problems):
            lines.append(f"Output style, language and attribution ({len(style):,} characters)")
        lines += loader.remarks + loader.problems
        return "\n".join(lines) or "No AGENTS.md or CLAUDE.md was found."

    def _enter(self, path: Path, ctx: RunContext[Workspace]) -> None:
        workspace = ctx.deps
        finder = Finder(self._session, workspace)
        if workspace.root not in self._conditional:  # the session was resumed
            self._conditional[workspace.root] = finder.at_start().conditional
        rules = self._conditional[workspace.root]
        searched = self._searched.setdefault(workspace.root, set())
        state = ctx.state(STATE)
        folder = path if path.is_dir() else path.parent
        if not rules and folder in searched and f"{_key(folder)}/" in state:
            return
        loader = finder.new_loader({Path(key) for key in state if not key.endswith("/")})
        tops = (top for top in (workspace.root, *finder.other_folders) if path.is_relative_to(top))
        top = next(tops, workspace.root)
        for entered in folders_down(top, folder):
            if f"{_key(entered)}/" not in state or entered not in searched:
                state[f"{_key(entered)}/"] = True
                searched.add(entered)
                finder.add_folder(loader, entered, top)
        known = {rule.path for rule in rules}
        rules += (rule for rule in loader.conditional if rule.path not in known)
        for rule in rules:
            if rule.covers(path):
                loader.add(rule.path, rule.check, is_rule=True)
        state |= {_key(seen): True for seen in loader.seen}
        for problem in loader.problems:
            self._session.warn(problem)
        if note := _render(
            "The user's instructions for the files that you work on:", loader.loaded
        ):
            ctx.note(note)


def _key(path: Path) -> str:
    return escape_surrogates(str(path))


def _digests(files: list[Loaded]) -> dict[str, str]:
    texts = {_key(file.path): file.text.encode(errors="replace") for file in files}
    return {key: hashlib.sha256(text).hexdigest()[:16] for key, text in texts.items()}


def _render(heading: str, loaded: list[Loaded]) -> str:
    files = [f'<instructions from="{f.path}">\n{f.text}\n</instructions>' for f in loaded]
    return escape_surrogates("\n\n".join([heading, *files])) if files else ""
