"""Finding the rules that can never apply, once a session's tools are known."""

from collections.abc import Sequence

from treadle.coder.config.rules import Rule
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm import Conversation
from treadle.tools import Registry, RunContext, Tool


async def check_rules(rules: Sequence[Rule], session: CodingSession) -> None:
    """Raise `ConfigError` for a restriction that cannot be honoured, and warn of the rest."""
    parts = session.parts
    # Claude's files name many tools that Treadle lacks. `treadle doctor` lists those.
    rules = [r for r in rules if not (r.claude and (r.effect == "allow" or r.likely_claudes))]
    tools = [*parts.declared.values(), *(t for t in parts.tools if isinstance(t, Tool))]
    if not all(any(rule.names(tool.name) for tool in tools) for rule in rules):
        ctx = RunContext(Conversation(), deps=session.workspace)
        tools += await Registry(parts.tools).list_tools(ctx)
    for rule in rules:
        tool = next((tool for tool in tools if rule.names(tool.name)), None)
        if tool is None:
            problem = rule.no_such_tool(tool.name for tool in tools)
            # The tool may belong to an extension that is off, and then nothing can call it.
            harmless = rule.likely_claudes or bool(parts.skipped_extensions)
        elif rule.pattern and tool.subject is None:
            problem = (
                f"{rule.place or rule.origin}: {rule.text!r} cannot have a pattern, because "
                f"{tool.name} declares no subject: write {tool.name} alone"
            )
            harmless = False
        else:
            continue
        if rule.effect != "allow" and not harmless:
            raise ConfigError(problem)
        session.warn(problem)
