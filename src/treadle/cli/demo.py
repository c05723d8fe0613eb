"""`treadle demo`."""

import click

from treadle.cli.launch import run_async
from treadle.cli.serve import page_options
from treadle.headless.demo import run_demo


@click.command()
@click.option("--web", is_flag=True, help="Show it in a browser, as `treadle web` would.")
@page_options
@click.pass_context
def demo(ctx: click.Context, web: bool, address: str | None, no_open: bool) -> None:
    """Watch a scripted model fix a failing test with the real tools. Needs no key or network."""
    if web:
        from treadle.server.demo import run_web_demo

        run_async(run_web_demo(address, show=not no_open))
    elif address is not None or no_open:
        raise click.UsageError("--addr and --no-open need --web")
    else:
        ctx.exit(run_async(run_demo()))
