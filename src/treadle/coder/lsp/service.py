"""A session's seams for language servers. The client loads when a file first needs one."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from treadle.coder.command import Answer
from treadle.coder.lsp.catalog import Spec, find_servers
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm import Json, ToolUse
from treadle.runner import Guardrail
from treadle.tools import RunContext, Tool, ToolKind, ToolOutput, ToolSource, tool

if TYPE_CHECKING:
    from treadle.coder.lsp.client import Client

Operation = Literal["definition", "references", "hover", "symbols", "diagnostics"]
_BEFORE = "lsp_text_before"


class LanguageServers(Guardrail, ToolSource):
    """Offers the `lsp` tool where a server is installed, and reports the problems of edits."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._settings = session.settings.lsp
        self._loaded: Client | None = None

    @cached_property
    def _specs(self) -> list[Spec]:
        root = self._session.workspace.root
        return find_servers(self._settings, root) if self._settings.enabled else []

    @cached_property
    def _extensions(self) -> set[str]:
        return {extension for spec in self._specs if spec.program for extension in spec.extensions}

    @cached_property
    def tool(self) -> Tool:
        """The `lsp` tool, which is offered only where a server is installed."""
        return tool(self._ask, name="lsp", kind="search", title="LSP", shows=_shown)

    @property
    def _client(self) -> "Client":
        if self._loaded is None:
            from treadle.coder.lsp.client import Client

            self._loaded = Client(self._session, [spec for spec in self._specs if spec.program])
        return self._loaded

    async def list_tools(self, ctx: RunContext) -> Sequence[Tool]:
        return [self.tool] if self._extensions else []

    async def _ask(
        self,
        ctx: RunContext[Workspace],
        operation: Operation,
        path: str = "",
        line: int = 0,
        column: int = 0,
        query: str = "",
    ) -> str:
        """Ask a language server about code. Lines and columns count from 1.

        Args:
            query: A name on that line, in place of column. For symbols with no path: a name to find
        """
        from treadle.coder.lsp.queries import Question, answer

        question = Question(operation, path, line, column, query)
        return await answer(question, ctx.deps, self._client)

    @contextlib.asynccontextmanager
    async def around(self, call: ToolUse, ctx: RunContext[Workspace]) -> AsyncIterator[None]:
        if self._settings.wait_seconds and (paths := self._served(call, ctx, "edit")):
            from treadle.coder.lsp.feedback import text_before

            texts = {path: text_before(path, ctx.deps) for path in paths}
            ctx.scratch[_BEFORE] = {path: text for path, text in texts.items() if text is not None}
        yield

    async def after(
        self, call: ToolUse, output: ToolOutput, ctx: RunContext[Workspace]
    ) -> str | None:
        if output.is_error and ctx.tool and ctx.tool.kind in ("read", "edit"):
            return None
        if texts := ctx.scratch.get(_BEFORE):
            from treadle.coder.lsp.feedback import introduced

            wait = self._settings.wait_seconds
            reports = [
                await introduced(ctx.deps.resolve(path), before, ctx, self._client, wait)
                for path, before in texts.items()
            ]
            return "\n".join(filter(None, reports)) or None
        for path in self._served(call, ctx, "read"):
            self._client.warm(ctx.deps.resolve(path), ctx.deps)
        if self._loaded and ctx.tool and not ctx.tool.read_only:
            self._loaded.pool.expect_changes()
        return None

    async def command(self, arguments: str) -> Answer:
        """`/lsp` reports on the servers, and `/lsp restart` restarts them."""
        if arguments not in ("", "restart"):
            raise ConfigError("use /lsp, or /lsp restart")
        if not self._settings.enabled:
            return Answer(text="Language servers are off: lsp.enabled is false.")
        if arguments:
            await self._client.pool.reset()
        rows = []
        for spec in self._specs:
            state = spec.unusable or f"{await self._client.describe(spec)} ({spec.program})"
            rows.append(f"{spec.name}: {state}")
        return Answer(text="\n".join(rows))

    async def aclose(self) -> None:
        """Stop the servers that were started."""
        if self._loaded:
            await self._loaded.aclose()

    def _served(self, call: ToolUse, ctx: RunContext, kind: ToolKind) -> list[str]:
        """The files of a call of this kind for which there is a server."""
        paths = ctx.tool.paths(call.input) if ctx.tool and ctx.tool.kind == kind else []
        return [path for path in paths if os.path.splitext(path)[1].lower() in self._extensions]


def _shown(arguments: Json) -> str:
    return str(arguments.get("path") or arguments.get("query") or "")
