"""The row under the input box: mode, model, context, cost, cache, sandbox and branch."""

import asyncio
import contextlib

from rich.text import Text

from treadle.coder import CodingSession
from treadle.coder.parallel import current_branch
from treadle.coder.sandbox import Sandbox
from treadle.errors import TreadleError
from treadle.tui.lines import INDENT, Rows, fit, flow, indent, one_line, row

_MODES = {"default": "muted", "accept-edits": "good", "plan": "accent", "yolo": "bad"}
CROWDED = 0.8  # of the context window


class Footer:
    """Draws from what `update` last found, so that a frame waits for nothing."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._branch = ""
        self._sandboxed: bool | None = None
        self._window: int | None = None

    async def update(self) -> None:
        """Look up what is too slow to know at each frame."""
        session = self._session
        self._branch = one_line(await asyncio.to_thread(current_branch, session.workspace.root))
        self._sandboxed = await session.get(Sandbox).confines()

    async def update_window(self) -> None:
        """Look up the size of the model's context window."""
        with contextlib.suppress(TreadleError):
            self._window = (await self._session.models.get().info()).context_window

    def render(self, width: int) -> Rows:
        room = width - 2 * len(INDENT)
        left = self._about_the_model()
        right = self._about_the_place(room)
        apart = [*flow(left, room), *flow(right, room)]
        gap = room - sum(each.cell_len for each in apart)
        if len(apart) == 2 and gap >= 3:
            return indent([row(apart[0], " " * gap, apart[1])])
        return indent(flow(left + right, width - len(INDENT)))

    def _about_the_model(self) -> list[Text]:
        session = self._session
        usage = session.usage
        tokens = session.conversation.context_tokens
        name = one_line(f"{session.models.name} {session.effort or ''}")
        parts = [
            Text(f"{session.mode} mode", _MODES[session.mode]),
            Text(name, "muted") if session.models.name else Text("no model: /connect", "warn"),
        ]
        if tokens and self._window:
            share = tokens / self._window
            parts.append(Text(f"{share:.0%} context", "warn" if share >= CROWDED else "muted"))
        elif tokens:
            parts.append(Text(f"{tokens / 1000:.1f}k context", "muted"))
        if usage.cost:
            parts.append(Text(f"${usage.cost:.{2 if usage.cost >= 0.1 else 3}f}", "muted"))
        if usage.cache_read_tokens:
            share = usage.cache_read_tokens / usage.prompt_tokens
            parts.append(Text(f"{share:.0%} cached", "muted"))
        return parts + [Text(one_line(text), "muted") for text in session.footer.values()]

    def _about_the_place(self, room: int) -> list[Text]:
        parts = []
        if self._sandboxed is not None:
            parts.append(
                Text("sandbox", "muted") if self._sandboxed else Text("no sandbox", "warn")
            )
        if self._branch:
            parts.append(fit(Text(self._branch, "muted"), min(room, 30)))
        return parts
