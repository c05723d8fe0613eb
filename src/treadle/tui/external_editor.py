"""Editing a text box's content in the person's own editor."""

import asyncio
import os
import shlex
from pathlib import Path

from treadle.llm.text import strip_controls
from treadle.tui.display import Display
from treadle.tui.editor import Editor
from treadle.tui.messages import notice


async def edit_outside(editor: Editor, display: Display) -> None:
    """If the editor fails, the text stays as it was."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="treadle-") as folder:
        path = Path(folder, "prompt.md")
        path.write_text(before := editor.value, "utf-8")
        if await edit_file(path, display) and path.is_file():
            after = strip_controls(path.read_text("utf-8-sig", "replace"))
            editor.set(after if before.endswith("\n") else after.removesuffix("\n"))


async def edit_file(path: Path, display: Display) -> bool:
    """Open a file in `$VISUAL` or `$EDITOR`. If that fails, says so and returns false."""
    command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with display.lend():
        # As in git, the variable is a shell command, so it may have arguments.
        process = await asyncio.create_subprocess_shell(f"exec {command} {shlex.quote(str(path))}")
        try:
            status = await process.wait()
        finally:
            if process.returncode is None:
                process.terminate()
    if status:
        text = f"{command} ended with status {status}, so the text is unchanged."
        display.print(notice(text, "warning", display.width))
    return not status
