"""The command line: parse the arguments, pick a front end."""

import gc
import os
import sys

from treadle.errors import ConfigError, TreadleError, describe_error


def main() -> None:
    _put_off_collecting()
    sys.exit(_run())


def _put_off_collecting() -> None:
    """Imports make many objects and no garbage: looking for it takes a tenth of the start-up."""
    usual = gc.get_threshold()

    def restore(phase: str, info: dict[str, int]) -> None:
        gc.set_threshold(*usual)
        gc.callbacks.remove(restore)

    gc.callbacks.append(restore)
    gc.set_threshold(100_000)


def _run() -> int:
    try:
        return _dispatch()
    except KeyboardInterrupt:
        return 130
    except (TreadleError, OSError) as error:
        from treadle.llm.text import strip_controls

        print(f"treadle: {strip_controls(describe_error(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1


def _dispatch() -> int:
    import click

    from treadle.cli.root import treadle

    _prepare_streams()
    try:
        return treadle.main(prog_name="treadle", standalone_mode=False) or 0
    except click.Abort:
        return 130
    except click.ClickException as error:
        error.show()
        return error.exit_code


def _prepare_streams() -> None:
    """A closed one becomes /dev/null, or the next file that we open would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
