"""Two ways in which a change to a file goes wrong: it hits a test, or it wipes what was there."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePath

from treadle.guardrails.state import first_time
from treadle.llm.events import Notice
from treadle.llm.messages import ToolUse
from treadle.runner import Deny, Guardrail, Verdict
from treadle.tools import RunContext, ToolOutput

#: From a tool's `path` argument to the project's root and the file's real place.
Locate = Callable[[str, RunContext], tuple[Path, Path]]

EDIT_TOOLS = ("edit", "write")
WRITE_TOOL = "write"
MAX_BYTES = 2_000_000
MIN_LINES = 4
_TEST_FOLDERS = frozenset({"test", "tests", "__tests__", "testdata", "__snapshots__"})
_TEST_NAME = (
    r"test_.*\.\w+|(conftest|tests?)\.\w+|.*_(test|spec)\.\w+|.*\.(test|spec)\.\w+"
    r"|.*Tests?\.(java|kt|cs|swift|php|scala)"
)
_CUT_AT_A_QUOTE = r"(?:[(\[{]|\s= ?|\breturn )[frb]?\Z"


def is_test_file(path: PurePath) -> bool:
    """By the usual names of tests and their folders. `path` is relative to the project's root."""
    in_folder = not _TEST_FOLDERS.isdisjoint(path.parts[:-1])
    return in_folder or re.fullmatch(_TEST_NAME, path.name) is not None


def is_edit(call: ToolUse, ctx: RunContext, tools: Collection[str]) -> bool:
    """Whether the tool is one of `tools`. The default ones stand for all of the kind `edit`."""
    declared = tools is EDIT_TOOLS and ctx.tool is not None and ctx.tool.kind == "edit"
    return declared or call.name in tools


def edited_paths(call: ToolUse, ctx: RunContext) -> list[str]:
    """The paths that the tool declares, or else its `path` argument."""
    paths = (ctx.tool.paths(call.input) if ctx.tool else []) or [call.input.get("path", "")]
    return [path for path in paths if isinstance(path, str) and path and "\0" not in path]


def _from_cwd(path: str, ctx: RunContext) -> tuple[Path, Path]:
    return Path.cwd(), Path(os.path.realpath(path))


class ProtectTests(Guardrail):
    """Advises against changing an existing test, or if `strict` denies it. New tests are free."""

    def __init__(
        self,
        *,
        strict: bool = False,
        tools: Collection[str] = EDIT_TOOLS,
        is_test: Callable[[PurePath], bool] = is_test_file,
        locate: Locate = _from_cwd,
    ) -> None:
        self._strict = strict
        self._tools = tools
        self._is_test = is_test
        self._locate = locate

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        """Sort the call's files into new tests and old ones."""
        for path in edited_paths(call, ctx) if is_edit(call, ctx, self._tools) else ():
            root, file = self._locate(path, ctx)
            if not self._is_test(file.relative_to(root) if file.is_relative_to(root) else file):
                continue
            own = ctx.state("protect_tests").setdefault("created", [])
            if not os.path.exists(file):
                ctx.scratch.setdefault("new_tests", []).append(str(file))
            elif str(file) not in own:
                if self._strict:
                    return Deny(f"{path} is a test, and tests may not be changed. Fix the source.")
                ctx.scratch["old_test"] = path
        return None

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """Advise once in a run, and remember the tests that the agent made itself."""
        if output.is_error:
            return None
        if created := ctx.scratch.get("new_tests"):
            state = ctx.state("protect_tests")
            state["created"] = [*state["created"], *created][-100:]
        if (path := ctx.scratch.get("old_test")) and first_time(ctx, "test_edit"):
            return (
                f"{path} is a test. If the task is to make it pass, put it back and fix the source "
                "instead. If the test itself had to change, say so in your answer."
            )
        return None


class OverwriteWarning(Guardrail):
    """Says so when a write leaves under half of a file's lines, or seems cut off at a quote.

    It watches `tool`. By default it also watches every tool of the kind `edit` that makes its
    `content` argument the whole of one file.
    """

    def __init__(self, *, tool: str = WRITE_TOOL, locate: Locate = _from_cwd) -> None:
        self._tool = tool
        self._locate = locate

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        """Count the lines that the file has now."""
        declared = self._tool == WRITE_TOOL and ctx.tool is not None and ctx.tool.kind == "edit"
        if (declared or call.name == self._tool) and isinstance(call.input.get("content"), str):
            paths = edited_paths(call, ctx)
            if len(paths) == 1:
                _, file = self._locate(paths[0], ctx)
                ctx.scratch["overwritten"] = paths[0], file, _lines_in(file)
        return None

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """The warnings, if any are due."""
        if "overwritten" not in ctx.scratch or output.is_error:
            return None
        path, file, before = ctx.scratch["overwritten"]
        content = call.input["content"]
        now = _count_lines(content.encode(errors="replace"))
        if call.name != self._tool and _lines_in(file) != now:
            return None  # it added the content, or replaced a part
        advice = []
        if before >= MIN_LINES and now * 2 < before:
            news = f"{path} had {before} lines and now has {now}"
            await ctx.emit(Notice(f"Most of a file was overwritten: {news}.", "warning"))
            advice.append(
                f"Warning: {news}, because {call.name} replaces the whole file. If you meant to "
                "change only a part, put the rest back now."
            )
        if re.search(_CUT_AT_A_QUOTE, content[-20:]):
            advice.append(
                f"Warning: the file ends in mid-expression, at {content[-20:]!r}. If a quote ended "
                'the JSON string early, write it again with each " escaped as \\".'
            )
        return "\n".join(advice) or None


def _lines_in(file: Path) -> int:
    try:
        if not file.is_file():  # opening a pipe would block
            return 0
        with file.open("rb") as opened:
            return _count_lines(opened.read(MAX_BYTES))
    except OSError:
        return 0


def _count_lines(data: bytes) -> int:
    return sum(1 for line in data.split(b"\n") if line.strip())
