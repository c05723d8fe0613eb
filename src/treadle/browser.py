"""Opening an address in the user's browser."""

import os
import subprocess
import sys
import threading

__all__ = ["open_browser"]


def open_browser(url: str) -> None:
    """Try to open `url`, and return at once. There may be no browser, so show the address too.

    It starts from a separate process that has no terminal, so that no browser writes to the
    user's terminal and no text browser takes it over.
    """
    process = subprocess.Popen(
        [sys.executable, "-I", "-m", "webbrowser", url],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name != "TERM"},
        start_new_session=True,
    )
    # Some browsers do not return until they are closed.
    threading.Thread(target=process.wait, daemon=True).start()
