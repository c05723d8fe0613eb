"""The click command for `treadle`, which has the help and loads each subcommand on use."""

import importlib
from typing import Any

import click

from treadle import __version__
from treadle.cli.agent import run_agent
from treadle.cli.claude_flags import FlagError
from treadle.cli.flags import FLAGS, SUBCOMMANDS, Flag, normalised, prompt_of

COUNT = click.IntRange(min=1)
AMOUNT = click.FloatRange(min=0, min_open=True)
_KINDS: dict[str, dict[str, Any]] = {
    "switch": {"is_flag": True},
    "text": {},
    "list": {"multiple": True},
    "count": {"type": COUNT},
    "amount": {"type": AMOUNT},
    "file": {"type": click.Path(exists=True, dir_okay=False)},
}


class _Root(click.Group):
    """The first argument is a subcommand if it names one. Otherwise the arguments are a prompt."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] in SUBCOMMANDS:
            return super().parse_args(ctx, args)
        ctx.allow_interspersed_args = True
        ctx.meta["prompt"] = prompt_of(click.Command.parse_args(self, ctx, normalised(args)))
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


def _option(flag: Flag) -> click.Option:
    kind = flag.kind
    takes: dict[str, Any] = _KINDS[kind] if isinstance(kind, str) else {"type": click.Choice(kind)}
    names = [*flag.names, flag.key]
    return click.Option(names, metavar=flag.metavar, help=flag.help, hidden=not flag.help, **takes)


@click.command(
    "treadle",
    cls=_Root,
    invoke_without_command=True,
    subcommand_metavar="[PROMPT | COMMAND ...]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    params=[_option(flag) for flag in FLAGS],
)
@click.version_option(__version__, message="treadle %(version)s")
@click.pass_context
def treadle(ctx: click.Context, /, **values: Any) -> None:
    """A coding agent for your terminal. Piped input joins the prompt."""
    if ctx.invoked_subcommand is None:
        ctx.exit(run_agent(ctx.meta["prompt"], **values))


def show_misuse(error: FlagError) -> int:
    """Print it below the usage line, as click prints its own. Returns the exit status."""
    context = click.Context(treadle, info_name="treadle", **treadle.context_settings)
    misuse = click.UsageError(str(error), context)
    misuse.show()
    return misuse.exit_code
