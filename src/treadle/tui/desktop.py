"""The person's desktop, here or across SSH: its clipboard and its notifications."""

import asyncio
import base64
import contextlib
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from treadle.coder.places import cache_dir
from treadle.errors import TreadleError
from treadle.tui.lines import one_line

PROGRAM_SECONDS = 5
KEEP_IMAGES_SECONDS = 30 * 24 * 3600
_IMAGE_TYPES = {"image/png": "png", "image/jpeg": "jpg", "image/webp": "webp", "image/gif": "gif"}
_SHOW_ON_MACOS = (
    'on run words\ndisplay notification (item 1 of words) with title "Treadle"\nend run'
)

Write = Callable[[str], object]


async def copy_text(text: str, write: Write) -> bool:
    """Put text on the clipboard. False if it was only handed to the terminal, which never says."""
    data = text.encode(errors="replace")
    for command in _copiers():
        if await _run(*command, data=data) is not None:
            return True
    # By default tmux drops a program's OSC 52, but passes on its own buffer.
    if not (
        "TMUX" in os.environ and await _run("tmux", "load-buffer", "-w", "-", data=data) == b""
    ):
        write(_passed_through(f"\x1b]52;c;{base64.b64encode(data).decode()}\a"))
    return False


async def paste_image() -> Path:
    """Save the clipboard's image to a file. Raises `TreadleError`, saying why there is none."""
    data, suffix = await _clipboard_image()
    folder = cache_dir() / "pasted"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for old in folder.iterdir():
        with contextlib.suppress(OSError):
            if old.stat().st_mtime < time.time() - KEEP_IMAGES_SECONDS:
                old.unlink()
    path = folder / f"{hashlib.sha256(data).hexdigest()[:12]}.{suffix}"
    path.write_bytes(data)
    return path


async def notify(text: str, write: Write) -> None:
    """Show a notification: through the terminal if it can, or else through the desktop itself."""
    text = one_line(text, 200)
    terminal = f"{os.environ.get('TERM', '')} {os.environ.get('TERM_PROGRAM', '')}".lower()
    if "kitty" in terminal or "KITTY_WINDOW_ID" in os.environ:
        sequence = f"\x1b]99;;Treadle: {text}\x1b\\"
    elif "foot" in terminal or "rxvt" in terminal:
        sequence = f"\x1b]777;notify;Treadle;{text}\x1b\\"
    else:
        sequence = f"\x1b]9;Treadle: {text}\x1b\\"
        is_able = any(name in terminal for name in ("iterm", "wezterm", "ghostty"))
        if not is_able and await _notify_locally(text):
            return
    write(_passed_through(sequence))


async def _notify_locally(text: str) -> bool:
    if _is_local_mac():
        return await _run("osascript", "-e", _SHOW_ON_MACOS, "--", text) is not None
    has_desktop = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if not has_desktop or _is_remote():
        return False
    return await _run("notify-send", "--", f"Treadle: {text}") is not None


def _copiers() -> list[tuple[str, ...]]:
    """Over SSH these would fill the clipboard of the wrong machine."""
    commands: list[tuple[str, ...]] = [("pbcopy",)] if _is_local_mac() else []
    if os.environ.get("WAYLAND_DISPLAY") and not _is_remote():
        commands.append(("wl-copy",))
    if os.environ.get("DISPLAY") and not _is_remote():
        commands += [("xclip", "-selection", "clipboard"), ("xsel", "--clipboard", "--input")]
    return commands


async def _clipboard_image() -> tuple[bytes, str]:
    if _is_local_mac():
        answer = await _run("osascript", "-e", "the clipboard as «class PNGf»")
        if digits := (answer or b"").decode().strip().partition("PNGf")[2].rstrip("»"):
            return bytes.fromhex(digits), "png"
    elif reader := _clipboard_reader():
        list_types, read_type = reader
        offered = (await _run(*list_types) or b"").decode(errors="replace").split()
        for media_type, suffix in _IMAGE_TYPES.items():
            if media_type in offered and (data := await _run(*read_type, media_type)):
                return data, suffix
    elif _is_remote():
        raise TreadleError(
            "over SSH the clipboard's image is out of reach: copy it here, and use @"
        )
    else:
        raise TreadleError("pasting an image needs a desktop with wl-clipboard or xclip installed")
    raise TreadleError("the clipboard holds no image. Text is pasted with the terminal's own key")


def _clipboard_reader() -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The command that lists the clipboard's types, and the start of the one that reads one."""
    if os.environ.get("WAYLAND_DISPLAY") and shutil.which("wl-paste"):
        return ("wl-paste", "--list-types"), ("wl-paste", "--type")
    if os.environ.get("DISPLAY") and shutil.which("xclip"):
        read = ("xclip", "-selection", "clipboard", "-out", "-target")
        return (*read, "TARGETS"), read
    return None


def _is_remote() -> bool:
    return "SSH_CONNECTION" in os.environ or "SSH_TTY" in os.environ


def _is_local_mac() -> bool:
    return sys.platform == "darwin" and not _is_remote()


def _passed_through(sequence: str) -> str:
    """Wrapped so that tmux, if it runs and allows that, hands it to the terminal outside."""
    if "TMUX" not in os.environ:
        return sequence
    return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"


async def _run(program: str, *arguments: str, data: bytes | None = None) -> bytes | None:
    """Its output, or None if it is missing, fails or hangs."""
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *arguments,
            stdin=asyncio.subprocess.DEVNULL if data is None else asyncio.subprocess.PIPE,
            # One that copies stays on to serve the clipboard, and would hold a pipe open.
            stdout=asyncio.subprocess.PIPE if data is None else asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        return None
    try:
        output, _ = await asyncio.wait_for(process.communicate(data), PROGRAM_SECONDS)
    except TimeoutError:
        return None
    finally:
        if process.returncode is None:
            process.kill()
    return None if process.returncode else output or b""
