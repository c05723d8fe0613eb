"""How instructions reach the model: in the prompt, or as a note when work enters their folder."""

from functools import partial
from pathlib import Path

from treadle.coder.instructions.loader import Loader, folder_files, personal_files
from treadle.coder.link_check import link_refusal
from treadle.coder.places import folders_down
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.llm import ToolUse
from treadle.llm.text import escape_surrogates
from treadle.runner import Guardrail, PromptSource
from treadle.tools import RunContext, ToolOutput

STATE = "instructions"


class Instructions(Guardrail, PromptSource):
    def __init__(self, session: CodingSession) -> None:
        self._session = session

    async def system_prompt(self, ctx: RunContext) -> str:
        workspace: Workspace = ctx.deps
        loader = self._load(workspace)
        state = ctx.conversation.state[STATE] = {}  # a new context has seen no subfolder's files
        state |= {escape_surrogates(str(path)): True for path in loader.seen}
        for problem in () if workspace.agent else loader.problems:
            self._session.warn(problem)
        heading = "Follow these instructions from the user. Later ones take precedence."
        return _render(heading, loader)

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> None:
        """Tell the model the instructions of each folder that a call has touched."""
        if ctx.tool and not output.is_error:
            for path in ctx.tool.paths(call.input):
                self._enter(path, ctx)

    def _enter(self, named: str, ctx: RunContext) -> None:
        workspace: Workspace = ctx.deps
        state = ctx.state(STATE)
        path = workspace.resolve(named)
        folder = path if path.is_dir() else path.parent
        if folder == workspace.cwd or escape_surrogates(f"{folder}/") in state:
            return
        loader = Loader({Path(key) for key in state if not key.endswith("/")})
        for entered in folders_down(workspace.root, folder):
            state[escape_surrogates(f"{entered}/")] = True
            self._add_folder(loader, entered, workspace)
        state |= {escape_surrogates(str(path)): True for path in loader.seen}
        for problem in loader.problems:
            self._session.warn(problem)
        if note := _render("The user's instructions for the folder that you have entered:", loader):
            ctx.note(note)

    def report(self) -> str:
        loader = self._load(self._session.workspace)
        lines = [f"{file.path} ({len(file.text):,} characters)" for file in loader.loaded]
        return "\n".join(lines + loader.problems) or "No AGENTS.md or CLAUDE.md was found."

    def _load(self, workspace: Workspace) -> Loader:
        loader = Loader()
        for path in personal_files():
            loader.add(path, lambda _: None)
        for folder in folders_down(workspace.root, workspace.cwd):
            self._add_folder(loader, folder, workspace)
        return loader

    def _add_folder(self, loader: Loader, folder: Path, workspace: Workspace) -> None:
        for path in folder_files(folder):
            loader.add(path, partial(link_refusal, self._session, workspace))


def _render(heading: str, loader: Loader) -> str:
    files = [f'<instructions from="{f.path}">\n{f.text}\n</instructions>' for f in loader.loaded]
    return escape_surrogates("\n\n".join([heading, *files])) if files else ""
