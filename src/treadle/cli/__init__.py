"""The command line: parse the arguments, pick a front end."""

import atexit
import gc
import os
import sys


def main() -> None:
    _ignore_project_modules()
    _put_off_collecting()
    from treadle.cli import quick_imports

    quick_imports.install()
    status = _run()
    # Claude Code has one status for every failure, and scripts that ask for its format expect it.
    wants_claudes = any(word.partition("=")[0] == "--output-format" for word in sys.argv)
    sys.exit(1 if wants_claudes and status == 2 else status)


def _ignore_project_modules() -> None:
    """With `PYTHONPATH=.`, a project's `platform.py` would be imported, and run unconfined.

    Commands still get the variable. Folders elsewhere stay, as some systems install that way.
    """
    if not (named := os.environ.get("PYTHONPATH")):
        return
    top = folder = os.getcwd()
    home = os.path.realpath(os.path.expanduser("~"))
    while folder not in ("/", home):
        if os.path.lexists(os.path.join(folder, ".git")):
            top = folder
            break
        folder = os.path.dirname(folder)
    for entry in named.split(os.pathsep):
        in_project = top != "/" and f"{os.path.realpath(entry)}/".startswith(f"{top}/")
        if (in_project or not os.path.isabs(entry)) and os.path.abspath(entry) in sys.path:
            sys.path.remove(os.path.abspath(entry))


def _put_off_collecting() -> None:
    """Imports make many objects and no garbage: looking for it takes a tenth of the start-up."""
    usual = gc.get_threshold()

    def restore(phase: str, info: dict[str, int]) -> None:
        gc.set_threshold(*usual)
        gc.callbacks.remove(restore)

    gc.callbacks.append(restore)
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or Python searches every object again, only to exit


def _run() -> int:
    from treadle.errors import ConfigError, TreadleError, describe_error

    try:
        return _dispatch()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `treadle ... | head`
        from treadle.printing import silence_what_fails

        silence_what_fails()
        return 1
    except (TreadleError, OSError) as error:
        from treadle.llm.text import strip_controls

        print(f"treadle: {strip_controls(describe_error(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1


def _dispatch() -> int:
    from treadle.cli.agent import run_agent
    from treadle.cli.claude_flags import FlagError
    from treadle.cli.flags import parse_plain

    _prepare_streams()
    try:
        if plain := parse_plain(sys.argv[1:]):
            return run_agent(plain[0], **plain[1])
        return _through_click()
    except FlagError as error:
        from treadle.cli.root import show_misuse

        return show_misuse(error)


def _through_click() -> int:
    import click

    from treadle.cli.root import treadle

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
