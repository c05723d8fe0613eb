"""`treadle login`: sign in to a provider that takes an account in place of a key."""

import asyncio
import os
import threading
from contextlib import suppress
from pathlib import Path

import click

from treadle.browser import open_browser
from treadle.coder.config import load_settings
from treadle.llm import PRESETS, chatgpt_login


class _Lines:
    """Standard input, read on a thread that a finished sign-in does not have to wait for."""

    def __init__(self) -> None:
        self._lines: asyncio.Queue[str] | None = None

    async def next(self) -> str:
        """The next line. At the end of the input it waits for ever, as the browser may yet call."""
        if self._lines is None:
            self._lines = asyncio.Queue()
            arguments = (asyncio.get_running_loop(), self._lines)
            threading.Thread(target=self._read, args=arguments, daemon=True).start()
        else:
            click.echo("That is not the address of this sign-in. Paste all of it.", err=True)
        return await self._lines.get()

    @staticmethod
    def _read(loop: asyncio.AbstractEventLoop, lines: asyncio.Queue[str]) -> None:
        # Unbuffered, because Python cannot exit while a thread holds the lock of sys.stdin.
        with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as stdin:
            for line in filter(bytes.strip, stdin):
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace"))


@click.command()
@click.argument("provider", type=click.Choice(["chatgpt"]), default="chatgpt")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"Where the browser is sent back to. By default {chatgpt_login.PORT}, or any free port.",
)
@click.option("--logout", is_flag=True, help="Forget the stored sign-in.")
def login(provider: str, no_browser: bool, port: int | None, logout: bool) -> None:
    """Sign in with a ChatGPT plan."""
    if logout:
        click.echo("Signed out." if chatgpt_login.logout() else "You were not signed in.")
        return

    def show(url: str) -> None:
        click.echo(f"Open this address to sign in:\n\n  {url}\n", err=True)
        click.echo(chatgpt_login.PASTE_ADVICE, err=True)
        if not (no_browser or os.environ.get("SSH_CONNECTION")):
            open_browser(url)

    config = load_settings(Path.cwd()).providers.get(provider)
    email = asyncio.run(chatgpt_login.login(show, config, port=port, pasted=_Lines().next))
    model = f"{provider}/{PRESETS[provider].default_model}"
    click.echo(f"Signed in{f' as {email}' if email else ''}. Try: treadle --model {model}")
