"""The signals that ask a front end to stop."""

import asyncio
import signal
from collections.abc import Callable

__all__ = ["on_stop_signals"]


def on_stop_signals(stop: Callable[[], object]) -> None:
    """Call `stop` in the running loop on SIGINT, SIGTERM, and SIGHUP unless under nohup."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop)
