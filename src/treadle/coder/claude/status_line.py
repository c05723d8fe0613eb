"""Claude Code's `statusLine`: a command whose output is shown in the footer."""

import asyncio
import re

from treadle import __version__
from treadle.coder.config import Declared, still_trusted
from treadle.coder.dialect import claude_model, claude_usage
from treadle.coder.hooks import Hooks
from treadle.coder.hooks.definition import Handler
from treadle.coder.hooks.handlers import run_command
from treadle.coder.hooks.outcome import HookError
from treadle.coder.session import CodingSession, SessionChanged
from treadle.errors import TreadleError, describe_error
from treadle.llm import Event, Json
from treadle.llm.text import strip_controls, to_json
from treadle.runner import events

SECONDS = 10
PAUSE = 0.3  # between two runs
MAX_CHARACTERS = 300
_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"


class StatusLine:
    """Runs the command as the session opens, and again after each reply or change."""

    def __init__(self, session: CodingSession, declared: Declared) -> None:
        self._session = session
        self._declared = declared
        self._stale = asyncio.Event()
        self._failure = ""
        self._opened = asyncio.get_running_loop().time()

    def start(self) -> None:
        """Keep it up to date until the session closes."""
        task = asyncio.create_task(self._follow())

        async def stop() -> None:
            task.cancel()
            await asyncio.wait([task])

        self._session.exit_stack.push_async_callback(stop)
        self._session.subscribe(self._on_event)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, events.UsageReport | events.Done | events.Compacted | SessionChanged):
            self._stale.set()

    async def _follow(self) -> None:
        while True:
            self._stale.clear()
            try:
                async with asyncio.timeout(SECONDS):
                    text = await self._run()
            except (HookError, TreadleError, OSError) as error:
                text = ""
                late = isinstance(error, TimeoutError)
                self._warn(f"it took over {SECONDS} s" if late else describe_error(error))
            self._session.set_footer("status_line", text)
            await asyncio.sleep(PAUSE)
            await self._stale.wait()

    def _warn(self, failure: str) -> None:
        if failure != self._failure:
            self._failure = failure
            self._session.warn(f"The status line of {self._declared.origin} failed: {failure}")

    async def _run(self) -> str:
        session = self._session
        if not still_trusted(self._declared):
            raise TreadleError("a script has changed since it was trusted; run `treadle trust`")
        handler = Handler(command=self._declared.value["command"])
        payload = to_json(await self._facts()) + b"\n"
        status, output, errors = await run_command(
            session, handler, self._declared, payload, session.workspace, {}
        )
        if status and not output.strip():
            raise TreadleError(f"exit status {status}: {errors.strip()[-200:]}")
        lines = strip_controls(re.sub(_ESCAPES, "", output)).split("\n")
        return " | ".join(filter(None, map(str.strip, lines)))[:MAX_CHARACTERS]

    async def _facts(self) -> Json:
        session = self._session
        hooks = session.get(Hooks)
        model = claude_model(session.models.name)
        window = (await session.models.get().info()).context_window if model else None
        used = round(100 * session.conversation.context_tokens / window) if window else 0
        elapsed = asyncio.get_running_loop().time() - self._opened
        return hooks.common_fields(session.workspace) | {
            "version": __version__,
            "model": {"id": model, "display_name": model},
            "workspace": {
                "current_dir": str(session.workspace.cwd),
                "project_dir": str(session.project.root),
            },
            "output_style": {"name": session.settings.claude.output_style or "default"},
            "cost": {
                "total_cost_usd": session.usage.cost or 0,
                "total_duration_ms": round(elapsed * 1000),
            },
            "context_window": {
                "context_window_size": window or 0,
                "used_percentage": used,
                "remaining_percentage": 100 - used,
                "total_input_tokens": session.usage.prompt_tokens,
                "total_output_tokens": session.usage.output_tokens,
                "current_usage": claude_usage(hooks.latest_usage),
            },
        }
