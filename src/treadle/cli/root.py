"""`treadle [PROMPT]`, and the table of subcommands."""

import importlib
import os
import re
import signal
import sys
from typing import Any

import click

from treadle import __version__
from treadle.cli.claude_flags import ClaudeFlags, add_claude_flags, translate

#: The module in this package that defines each one, and its line in the help.
SUBCOMMANDS = {
    "undo": ("undo", "Take back the last turn's changes to files."),
    "redo": ("undo", "Reverse an undo."),
    "sessions": ("sessions", "List, search and export sessions."),
    "merge": ("merge", "Bring a worktree's work back into the checkout."),
    "plugin": ("plugin", "Install and manage plugins."),
    "mcp": ("mcp", "Add, list and remove MCP servers."),
    "trust": ("trust", "Let this project's hooks and servers run."),
    "explain": ("explain", "Show how the rules judge a call."),
    "doctor": ("doctor", "Show what was found, and what failed."),
    "login": ("login", "Sign in to a ChatGPT plan."),
    "demo": ("demo", "Watch a scripted model fix a test. Needs no set-up."),
    "web": ("serve", "Run agents and review their work in a browser."),
    "serve": ("serve", "Serve the agent over HTTP."),
    "acp": ("acp", "Speak the Agent Client Protocol to an editor."),
    "bench": ("bench", "Compare models on self-checking tasks."),
    "worker": ("worker", "Work on tasks from a Temporal server."),
    "submit": ("submit", "Send tasks to the workers."),
}
MODES = ("default", "accept-edits", "plan", "yolo")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
COUNT = click.IntRange(min=1)
AMOUNT = click.FloatRange(min=0, min_open=True)
_PICK = "\0"  # the value of a bare --resume


class _Root(click.Group):
    """The first argument is a subcommand if it names one. Otherwise the arguments are a prompt."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] in SUBCOMMANDS:
            return super().parse_args(ctx, args)
        ctx.allow_interspersed_args = True
        valued = {n for p in self.params if not getattr(p, "is_flag", False) for n in p.opts}
        args = translate(args, valued)
        # No option has a space in its name, so "- a list" is prose. NUL is in no real argument.
        marked = [
            f"\0{word}" if re.match(r"-[^=\s]*\s", word) and before not in valued else word
            for before, word in zip(["", *args], args, strict=False)
        ]
        words = click.Command.parse_args(self, ctx, _fill_bare_flags(marked, valued))
        ctx.meta["words"] = [_as_utf8(word.removeprefix("\0")) for word in words]
        return []

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        module = importlib.import_module(f"treadle.cli.{SUBCOMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in SUBCOMMANDS.items()])


@click.command(
    "treadle",
    cls=_Root,
    invoke_without_command=True,
    subcommand_metavar="[PROMPT | COMMAND ...]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option("-p", "--print", "headless", is_flag=True, help="Run one turn without the UI.")
@click.option("--output", type=click.Choice(["text", "json"]), help="With -p: text or events.")
@click.option("--model", metavar="PROVIDER/MODEL", help="The model, or a role from the settings.")
@click.option("--effort", type=click.Choice(EFFORTS), help="How hard the model thinks.")
@click.option("--mode", type=click.Choice(MODES), help="What runs without asking.")
@click.option("--allow", multiple=True, metavar="RULE", help="Allow calls: 'bash(pytest*)'.")
@click.option("--deny", multiple=True, metavar="RULE", help="Deny calls: 'read(.env)'.")
@click.option("--add-dir", "add_dirs", multiple=True, metavar="PATH", help="Open another folder.")
@click.option("--unconfined", is_flag=True, help="No sandbox or limits on paths: for a container.")
@click.option("--extension", "extensions", multiple=True, metavar="PATH", help="Load an extension.")
@click.option("-c", "--continue", "resume_latest", is_flag=True, help="Resume the latest session.")
@click.option("--resume", metavar="[ID]", help="Resume a session by name or id, or pick one.")
@click.option("--fork", is_flag=True, help="Go on in a copy of the resumed session.")
@click.option("--name", metavar="NAME", help="Name the session.")
@click.option("--worktree", metavar="[=NAME]", help="Work on a branch and in files of its own.")
@click.option("--until", metavar="COMMAND", help="Keep working until this command passes.")
@click.option("--attempts", type=COUNT, metavar="N", help="With --until: the most attempts.")
@click.option("--best-of", metavar="N|MODEL,MODEL", help="With --until: try several ways at once.")
@click.option("--first-pass", is_flag=True, help="With --best-of: take the first that passes.")
@click.option("--max-rounds", type=COUNT, metavar="N", help="Requests a turn may make.")
@click.option("--max-cost", type=AMOUNT, metavar="USD", help="What a turn may cost.")
@click.option("--max-tokens", type=COUNT, metavar="N", help="Tokens a turn may use.")
@click.option("--timeout", type=AMOUNT, metavar="SECONDS", help="How long a turn may take.")
@click.option("--keep-jobs", is_flag=True, help="Leave background commands running at the end.")
@click.version_option(__version__, message="treadle %(version)s")
@click.pass_context
def treadle(
    ctx: click.Context,
    /,
    headless: bool,
    output: Any,
    until: str | None,
    attempts: int | None,
    keep_jobs: bool,
    **chosen: Any,
) -> None:
    """A coding agent for your terminal. Piped input joins the prompt."""
    if ctx.invoked_subcommand:
        return
    prompt = " ".join(ctx.meta["words"])
    claude = ClaudeFlags(chosen)
    headless = headless or (claude["--output-format"] is not None and not sys.stdout.isatty())
    claude.check(headless, output, chosen)
    _check_flags(headless, output, until, attempts, chosen)
    if headless:
        _interrupt_on_signals()

    from treadle.cli.launch import run_async
    from treadle.coder import Options
    from treadle.printing import diverted

    if chosen["best_of"] is None:
        del chosen["best_of"]
    else:
        from treadle.coder.best_of import parse_models

        chosen["best_of"] = parse_models(chosen["best_of"])
    if pick := chosen["resume"] == _PICK:
        chosen["resume"] = None
    lingering = None
    if keep_jobs:
        from treadle.cli.lingering import Lingering

        lingering = Lingering(needs_terminal=not headless)
        chosen["keep_jobs"] = lingering.kept
    options = Options(interactive=not headless, **chosen | claude.options())
    if headless:
        from treadle.cli.stdin import piped_text
        from treadle.headless import run_headless

        piped = "" if claude.streams_input else piped_text()
        goes_on = until or options.resume or options.resume_latest or claude.streams_input
        if not (prompt + piped).strip() and not goes_on:
            raise click.UsageError("-p needs a prompt, as an argument or on standard input.")
        if form := claude.format():
            from treadle.headless.claude import run_claude_format

            work = run_claude_format(
                prompt, options, form, piped=piped, until=until, attempts=attempts
            )
        else:
            work = run_headless(
                prompt,
                options,
                output=output or "text",
                until=until,
                attempts=attempts,
                piped=piped,
            )
    else:
        from treadle.tui import run_tui

        work = run_tui(prompt, options, until=until, attempts=attempts, pick=pick)
    # Under -p, standard output is for the answer alone. The terminal UI shows prints by itself.
    with diverted("stdout", lambda text: print(text, file=sys.stderr)):
        ctx.exit(run_async(lingering.run(work) if lingering else work))


add_claude_flags(treadle)


def _fill_bare_flags(words: list[str], valued: set[str]) -> list[str]:
    """Give a value to the flags that may lack one. `--worktree` takes its own only after `=`."""
    filled: list[str] = []
    for index, word in enumerate(words):
        is_flag = "--" not in filled and not (filled and filled[-1] in valued)
        following = words[index + 1 : index + 2] or ["-"]
        if is_flag and word == "--worktree":
            word = "--worktree="
        elif is_flag and word == "--resume" and following[0].startswith("-"):
            word = f"--resume={_PICK}"
        filled.append(word)
    return filled


def _as_utf8(word: str) -> str:
    """Under an ASCII locale Python leaves every other byte of an argument undecoded."""
    ascii_locale = sys.getfilesystemencoding() == "ascii"
    return os.fsencode(word).decode(errors="surrogateescape") if ascii_locale else word


def _interrupt_on_signals() -> None:
    """Until the front end handles them, they count as Ctrl-C."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _check_flags(
    headless: bool, output: str | None, until: str | None, attempts: int | None, chosen: Any
) -> None:
    if chosen["resume"] and chosen["resume_latest"]:
        raise click.UsageError("Give --continue or --resume, not both.")
    if chosen["fork"] and not (chosen["resume"] or chosen["resume_latest"]):
        raise click.UsageError("--fork needs --continue or --resume.")
    for flag, value in (("--until", until), ("--resume", chosen["resume"])):
        if value is not None and not value.strip():
            raise click.UsageError(f"{flag} is empty.")
    if headless and chosen["resume"] == _PICK:
        raise click.UsageError("With -p, --resume needs an id or a name: `treadle sessions`.")
    if attempts and not until:
        raise click.UsageError("--attempts needs --until.")
    if chosen["best_of"] is not None and not until:
        raise click.UsageError("--best-of needs --until, since the check picks the winner.")
    if chosen["first_pass"] and chosen["best_of"] is None:
        raise click.UsageError("--first-pass needs --best-of.")
    if output and not headless:
        raise click.UsageError("--output needs -p.")
    if not headless and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("This is not a terminal: add -p to run without the UI.")
