"""The file tools as the model sees them. Their work is in modules that load on first use."""

import asyncio
import copy
import functools
import inspect
import logging
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.approvals import approvals_of
from treadle.coder.files import paths
from treadle.coder.files.seen import remember, why_unknown
from treadle.coder.output import SMALL_RESULT_BYTES, result_limit
from treadle.coder.patch_format import GRAMMAR, patch_paths
from treadle.coder.project import Workspace
from treadle.errors import describe_error
from treadle.llm import Block, Conversation, Freeform, Json, Text, ToolSpec, ToolUse
from treadle.tools import (
    FunctionTool,
    RunContext,
    Tool,
    ToolDeniedError,
    ToolError,
    ToolOutput,
    in_thread,
    tool,
)

PREVIEW_SECONDS = 30

_log = logging.getLogger(__name__)


class Edit(TypedDict):
    old_string: str
    new_string: str
    replace_all: NotRequired[bool]


class _PatchTool(FunctionTool[..., object]):
    """Its one argument is written raw where the API allows, as the models learnt to write it."""

    @property
    def spec(self) -> ToolSpec:
        return replace(super().spec, freeform=Freeform("patch", GRAMMAR))


def _searched(arguments: Json) -> str:
    place = arguments.get("path") or arguments.get("glob")
    return f"{arguments['pattern']} in {place}" if place else str(arguments["pattern"])


def _preview(arguments: Json, workspace: Workspace) -> str | None:
    from treadle.coder.files.changes import preview_change

    return preview_change(arguments, _changed_paths(arguments), workspace)


class Files:
    """A session's file tools. Its agents share them, and each has its own record of reads."""

    def __init__(self, access: Access, conversation: Callable[[], Conversation]) -> None:
        self._access = access
        self._conversation = conversation

    @tool(kind="read")
    async def read(
        self,
        ctx: RunContext[Workspace],
        path: str,
        offset: int = 0,
        limit: int = 0,
        column: int = 0,
    ) -> ToolOutput:
        """Read text (each line after "NUMBER|"), an image, PDF, notebook or folder.

        Args:
            offset: First line or PDF page, from 1
            column: First character, for very long lines
        """
        from treadle.coder.files.reading import MAX_LINES, MAX_PAGE_BYTES, Window, read_file

        if min(offset, limit, column) < 0:
            raise ToolError("offset, limit and column count from 1, and cannot be negative.")
        target = self._readable(path, ctx.deps)
        info = paths.status(target, ctx.deps)
        small = stat.S_ISREG(info.st_mode) and 0 < info.st_size < SMALL_RESULT_BYTES
        room = MAX_PAGE_BYTES if small else await result_limit(ctx, MAX_PAGE_BYTES)
        window = Window(offset or 1, limit or MAX_LINES, column or 1, room)
        if stat.S_ISDIR(info.st_mode):
            from treadle.coder.files.other_reads import read_folder

            readable = functools.partial(self._access.readable, workspace=ctx.deps)
            return await in_thread(read_folder, target, readable, window.first, window.count, room)
        output, digest = await read_file(target, ctx.deps, window)
        remember(ctx.conversation, target, digest)
        return output

    @tool(kind="edit", preview=_preview)
    async def write(self, ctx: RunContext, path: str, content: str) -> ToolOutput:
        """Create a file and its folders, or replace a file that you have read."""
        return await self._change(ctx, {"path": path, "content": content})

    @tool(kind="edit", preview=_preview)
    async def edit(
        self,
        ctx: RunContext,
        path: str,
        old_string: str | None = None,
        new_string: str | None = None,
        replace_all: bool = False,
        edits: list[Edit] | None = None,
    ) -> ToolOutput:
        """Replace exact text, which must be unique unless replace_all.

        Args:
            edits: Instead, several in order; all or none apply
        """
        if not edits and (old_string is None or new_string is None):
            absent = "old_string" if old_string is None else "new_string"
            raise ToolError(f"Invalid arguments: `{absent}` is missing.")
        if edits and (old_string or new_string):
            raise ToolError("Give old_string and new_string, or edits, but not both.")
        single = {"old_string": old_string, "new_string": new_string, "replace_all": replace_all}
        return await self._change(ctx, {"path": path, "edits": edits or [single]})

    @functools.partial(
        _PatchTool, kind="edit", subject=patch_paths, title="Patch", preview=_preview
    )
    async def apply_patch(self, ctx: RunContext, patch: str) -> ToolOutput:
        """Add, change, move or delete files; all or none. The format:

        *** Begin Patch
        *** Update File: PATH (or Add File, with + lines; or Delete File)
        @@ optional line above the change
         kept line
        -old line
        +new line
        *** End Patch
        """
        return await self._change(ctx, {"patch": patch})

    @tool(kind="search", shows=_searched)
    async def grep(
        self,
        ctx: RunContext[Workspace],
        pattern: str,
        path: str = "",
        glob: str = "",
        ignore_case: bool = False,
        context: int = 0,
        output: Literal["content", "files", "count"] = "content",
        limit: int = 0,
        offset: int = 0,
        before: int = 0,
        after: int = 0,
    ) -> ToolOutput:
        """Search file contents for a regex; \\n in it spans lines. Skips ignored files."""
        from treadle.coder.files.search import MAX_HITS, MAX_OUTPUT_CHARACTERS, Grep, Search

        if min(context, limit, offset, before, after) < 0:
            raise ToolError("context, limit and offset cannot be negative.")
        request = Grep(
            pattern=pattern,
            glob=glob,
            ignore_case=ignore_case,
            before=before or context,
            after=after or context,
            output=output,
            limit=limit or MAX_HITS,
            offset=offset,
        )
        room = await result_limit(ctx, MAX_OUTPUT_CHARACTERS)
        search = Search(self._readable(path, ctx.deps), ctx.deps, self._access, room)
        return ToolOutput(await search.grep(request), summary=search.summary)

    # Some models bring these habits, but offering them would only lengthen every request.
    for _unlisted in ("offset", "before", "after"):
        del grep.parameters["properties"][_unlisted]

    @tool(kind="search", shows=_searched)
    async def glob(self, ctx: RunContext[Workspace], pattern: str, path: str = "") -> ToolOutput:
        """List files by a pattern such as src/**/*.py, newest first. Skips ignored files."""
        from treadle.coder.files.search import Search

        search = Search(self._readable(path, ctx.deps), ctx.deps, self._access)
        return ToolOutput(await search.glob(pattern), summary=search.summary)

    async def attach(self, path: str, workspace: Workspace) -> list[Block]:
        """What an `@path` mention adds to a prompt: text, an image, or a folder's file names.

        It counts as the main agent's read. Raises `ToolError` if the path cannot be attached.
        """
        from treadle.coder.files.reading import Window, read_file
        from treadle.coder.files.search import Search

        target = self._readable(path, workspace)
        name = paths.show(target, workspace)
        if target.is_dir():
            listing = await Search(target, workspace, self._access).glob("*")
            return [Text(f"The user attached the folder {name}:\n{listing}", "note")]
        output, digest = await read_file(target, workspace, Window())
        if workspace.agent is None:
            remember(self._conversation(), target, digest)
        return [Text(f"The user attached {name}:\n{output.text}", "note"), *output.images]

    def _readable(self, path: str, workspace: Workspace) -> Path:
        target = paths.resolve(path, workspace)
        paths.require_readable(target, workspace, self._access)
        return target

    async def _change(self, ctx: RunContext[Workspace], arguments: Json) -> ToolOutput:
        from treadle.coder.files.changes import apply_change

        workspace = ctx.deps
        targets = {path: paths.resolve(path, workspace) for path in _changed_paths(arguments)}
        for target in targets.values():
            self._require_changeable(target, ctx)
        ignorance = functools.partial(why_unknown, ctx.conversation)
        told = ctx.conversation.state.get("syntax", {}).get("broken", [])
        broken = set(told)
        output, known = await in_thread(
            apply_change, arguments, targets, workspace, ignorance, broken
        )
        if broken or told:
            ctx.state("syntax")["broken"] = sorted(broken)
        for path, digest in known.items():
            remember(ctx.conversation, path, digest)
        return output

    def _require_changeable(self, target: Path, ctx: RunContext[Workspace]) -> None:
        workspace = ctx.deps
        name = paths.show(target, workspace)
        if self._access.protected(target, workspace):
            raise ToolDeniedError(f"{name} is protected. Ask the user to change it.")
        if not target.is_relative_to(workspace.root) and not approvals_of(ctx).outside_project:
            raise ToolDeniedError(f"{name} is outside the project, {workspace.root}.")
        if os.path.exists(target):  # a miss would show its lines
            paths.require_readable(target, workspace, self._access)


def _changed_paths(arguments: Json) -> list[str]:
    return patch_paths(arguments) if "patch" in arguments else [arguments.get("path", "")]


async def preview(call: ToolUse, workspace: Workspace, tool: Tool | None = None) -> str | None:
    """The unified diff that a call would make, by its `tool`'s own `preview`, if that can tell.

    With no `tool`, the call is taken to be of one of the tools here.
    """
    tool = tool or getattr(Files, call.name, None)
    if not isinstance(tool, Tool) or tool.preview is None:
        return None
    try:
        async with asyncio.timeout(PREVIEW_SECONDS):
            diff = await in_thread(tool.preview, copy.deepcopy(call.input), workspace)
            diff = await diff if inspect.isawaitable(diff) else diff
    except Exception as error:  # the question is still asked, with the call's arguments
        _log.warning("The preview of %s failed: %s", tool.name, describe_error(error))
        return None
    return diff if isinstance(diff, str) else None


async def list_files(folder: Path) -> list[str]:
    """The files below `folder` that no ignore file hides, as sorted relative paths."""
    from treadle.coder.files.search import list_names

    return await list_names(Path(folder))
