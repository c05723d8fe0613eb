"""The parts that are in force during a run: its runner's, its options', and a hand-off's."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from treadle.errors import ConfigError
from treadle.runner.dispatch import Dispatcher
from treadle.runner.functions import Callback, as_reviewer
from treadle.runner.options import NO_MODEL, RunOptions, as_provider, merged
from treadle.tools.context import RunContext
from treadle.tools.signature import require_deps
from treadle.tools.source import Registry

if TYPE_CHECKING:
    from treadle.runner.runner import Runner

T = TypeVar("T")

#: The section of a conversation's state that names the `agent` in charge, and the `next` one.
HANDOFF = "handoff"


class Lineup:
    """The run's `first` runner keeps its guards and sinks in force, whichever `agent` answers."""

    def __init__(self, first: "Runner", agent: "Runner", options: RunOptions) -> None:
        self.agent = agent
        own = first.provider if agent.provider is NO_MODEL else agent.provider
        self.provider = as_provider(options.get("model") or own)
        self.settings = merged(agent.model_settings, options.get("model_settings"))
        self.refresh = options.get("refresh") or agent.refresh
        self.compactor = agent.compactor or first.compactor
        self.reviewer = as_reviewer(options.get("reviewer")) or agent.reviewer or first.reviewer
        self.guardrails = _both(first.guardrails, agent.guardrails)
        self.dispatcher = Dispatcher(agent.tools, self.guardrails)
        self.inboxes = [*_both(first.inboxes, agent.inboxes), *options.get("inboxes", ())]
        self.gates = _both(first.gates, agent.gates)
        self.input_guards = _both(first.input_guards, agent.input_guards)
        self.output_guards = _both(first.output_guards, agent.output_guards)
        given = [Callback(f, "a validator", "the output") for f in options.get("validators", ())]
        self.validators = [*_both(first.validators, agent.validators), *given]

    def check_deps(self, deps: object) -> None:
        """Raise `ConfigError` unless `deps` is what the runner and its functions ask for."""
        require_deps(self.agent.name or "the runner", self.agent.deps_type, deps)
        seams = (*self.agent.system, *self.gates, *self.guardrails)
        callbacks = [getattr(seam, "callback", None) for seam in seams]
        for each in (*callbacks, *self.input_guards, *self.output_guards, *self.validators):
            if isinstance(each, Callback):
                require_deps(each.name, each.deps_type, deps)
        for tool in self.agent.tools.own_tools:
            require_deps(tool.name, tool.deps_type, deps)

    def check_tool_choice(self, offered: list[str]) -> None:
        """Raise `ConfigError` if the settings force a call that the model cannot make."""
        settings = self.settings
        if settings is None or not settings.forces_a_call or settings.tool_choice in offered:
            return
        if settings.tool_choice != "required" or not (offered or settings.hosted_tools):
            names = ", ".join(offered) or "none"
            raise ConfigError(
                f"tool_choice is {settings.tool_choice!r}, but the tools are: {names}"
            )


async def prepare_guardrails(runner: "Runner", team: Iterable["Runner"], ctx: RunContext) -> None:
    """Show a runner's guardrails the tools of `team`, whose calls they may have to judge."""
    if runner.guardrails:
        tools = Registry(member.tools for member in team)
        for guardrail in runner.guardrails:
            if prepare := getattr(guardrail, "prepare", None):
                await prepare(tools, ctx)


def _both(first: Iterable[T], second: Iterable[T]) -> list[T]:
    """One that both runners have is not applied twice."""
    ours: list[Any] = list(first)
    return ours + [each for each in second if not any(each is other for other in ours)]


def team_of(first: "Runner") -> dict[str | None, "Runner"]:
    """Every runner that hand-offs can lead to, by name."""
    team = {first.name: first}
    waiting = [first]
    while waiting:
        for runner in waiting.pop().handoffs:
            if runner.name not in team:
                team[runner.name] = runner
                waiting.append(runner)
            elif team[runner.name] is not runner:
                raise ConfigError(f"hand-offs lead to two runners that are named {runner.name!r}")
    return team
