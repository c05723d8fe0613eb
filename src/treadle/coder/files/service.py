"""The file tools as the model sees them. Their work is in modules that load on first use."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from treadle.coder.access import Access
from treadle.coder.files import paths
from treadle.coder.project import Workspace
from treadle.llm import Block, Conversation, Text
from treadle.llm.messages import ToolUse
from treadle.llm.text import escape_surrogates
from treadle.tools import RunContext, ToolError, ToolOutput, tool
from treadle.tools.threads import in_thread

#: The section of a conversation's state that maps a path to the digest of what the agent saw there.
SEEN = "files"
MAX_REMEMBERED = 1000


class Files:
    def __init__(self, access: Access, conversation: Callable[[], Conversation]) -> None:
        self._access = access
        self._conversation = conversation

    @tool(read_only=True)
    async def read(
        self, ctx: RunContext, path: str, offset: int = 0, limit: int = 0, column: int = 0
    ) -> ToolOutput:
        """Read an image, or up to 2000 lines of text, each after "NUMBER|".

        Args:
            offset: First line, from 1
            column: First character, for very long lines
        """
        from treadle.coder.files.reading import read_file

        if min(offset, limit, column) < 0:
            raise ToolError("offset, limit and column count from 1, and cannot be negative.")
        target = self._readable(path, ctx.deps)
        output, digest = await read_file(target, ctx.deps, offset, limit, column)
        _remember(ctx, target, digest)
        return output

    @tool
    async def write(self, ctx: RunContext, path: str, content: str) -> ToolOutput:
        """Create a file and its folders, or replace a file that you have read."""
        return await self._change(ctx, ToolUse("", "write", {"path": path, "content": content}))

    @tool
    async def edit(
        self,
        ctx: RunContext,
        path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
    ) -> ToolOutput:
        """Replace exact text in a file you have read. It must be unique, unless replace_all."""
        texts = {"old_string": old_string, "new_string": new_string, "replace_all": replace_all}
        return await self._change(ctx, ToolUse("", "edit", {"path": path, **texts}))

    @tool(read_only=True)
    async def grep(
        self,
        ctx: RunContext,
        pattern: str,
        path: str = "",
        glob: str = "",
        ignore_case: bool = False,
        context: int = 0,
        output: Literal["content", "files", "count"] = "content",
        limit: int = 0,
    ) -> str:
        """Search file contents for a regex; \\n in it spans lines. Skips ignored files."""
        from treadle.coder.files.search import MAX_HITS, Grep, Search

        if min(context, limit) < 0:
            raise ToolError("context and limit cannot be negative.")
        request = Grep(
            pattern=pattern,
            glob=glob,
            ignore_case=ignore_case,
            before=context,
            after=context,
            output=output,
            limit=limit or MAX_HITS,
        )
        return await Search(self._readable(path, ctx.deps), ctx.deps, self._access).grep(request)

    @tool(read_only=True)
    async def glob(self, ctx: RunContext, pattern: str, path: str = "") -> str:
        """List files by a pattern such as src/**/*.py, newest first. Skips ignored files."""
        from treadle.coder.files.search import Search

        return await Search(self._readable(path, ctx.deps), ctx.deps, self._access).glob(pattern)

    async def attach(self, path: str, workspace: Workspace) -> list[Block]:
        """What an `@path` mention adds to a prompt: text, an image, or a folder's file names.

        It counts as the main agent's read. Raises `ToolError` if the path cannot be attached.
        """
        from treadle.coder.files.reading import read_file
        from treadle.coder.files.search import Search

        target = self._readable(path, workspace)
        name = paths.show(target, workspace)
        if target.is_dir():
            listing = await Search(target, workspace, self._access).glob("*")
            return [Text(f"The user attached the folder {name}:\n{listing}", "note")]
        output, digest = await read_file(target, workspace)
        if workspace.agent is None:
            _remember(RunContext(self._conversation()), target, digest)
        return [Text(f"The user attached {name}:\n{output.text}", "note"), *output.images]

    def _readable(self, path: str, workspace: Workspace) -> Path:
        target = paths.resolve(path, workspace)
        paths.require_readable(target, workspace, self._access)
        return target

    async def _change(self, ctx: RunContext, call: ToolUse) -> ToolOutput:
        from treadle.coder.files.changes import apply_change

        workspace: Workspace = ctx.deps
        target = paths.resolve(call.input["path"], workspace)
        name = paths.show(target, workspace)
        if self._access.protected(target, workspace):
            raise ToolError(f"Denied: {name} is protected. Ask the user to change it.")
        if not target.is_relative_to(workspace.root) and not ctx.scratch.get("outside_approved"):
            raise ToolError(f"Denied: {name} is outside the project, {workspace.root}.")
        seen = ctx.state(SEEN).get(escape_surrogates(str(target)))
        output, digest = await in_thread(apply_change, call, target, workspace, seen)
        _remember(ctx, target, digest)
        return output


async def preview(call: ToolUse, workspace: Workspace) -> str | None:
    """The unified diff that a write or edit would make. None for other calls, or one that fails."""
    if call.name not in ("write", "edit"):
        return None
    from treadle.coder.files.changes import preview_change

    return await in_thread(preview_change, call, workspace)


async def list_files(folder: Path) -> list[str]:
    """The files below `folder` that no ignore file hides, as sorted relative paths."""
    from treadle.coder.files.search import list_names

    return await list_names(Path(folder))


def seen_files(conversation: Conversation) -> Iterator[Path]:
    """The text files that an agent has read or changed, the latest first."""
    return map(Path, reversed(conversation.state.get(SEEN, {})))


def _remember(ctx: RunContext, path: Path, digest: str | None) -> None:
    if digest is None:
        return
    seen = ctx.state(SEEN)
    key = escape_surrogates(str(path))
    seen.pop(key, None)
    seen[key] = digest
    if len(seen) > MAX_REMEMBERED:
        del seen[next(iter(seen))]
