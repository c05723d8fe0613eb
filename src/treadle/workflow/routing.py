"""Where a finished node's output goes next."""

from typing import Any

from treadle.errors import TreadleError
from treadle.workflow.layout import END, START, Layout
from treadle.workflow.state import State, Step


def hand_on(layout: Layout, state: State, source: str, output: Any) -> None:
    """If the route fails, the state is left as it was."""
    targets = layout.targets(source, "always") + _chosen(layout, source, output)
    if source != START:
        state.values[source] = output
        state.path.append(source)
    for target in targets:
        send(layout, state, source, target, [output])
    for join in layout.targets(source, "join"):
        arrived = state.arrived.setdefault(join, {})
        sources = layout.joined(join)
        arrived.setdefault(source, []).append(output)
        if all(arrived.get(each) for each in sources):
            send(layout, state, source, join, [arrived[each].pop(0) for each in sources])
        if not any(arrived.values()):
            del state.arrived[join]


def send(layout: Layout, state: State, source: str, target: str, values: list[Any]) -> None:
    if target == END:
        if source in state.ended:
            state.ended_earlier.setdefault(source, []).append(state.ended[source])
        state.ended[source] = values[0] if values else None
    else:
        state.count += 1
        arguments = dict(zip(layout.nodes[target].takes, values, strict=False))
        state.steps.append(Step(f"{target}#{state.count}", target, arguments))


def _chosen(layout: Layout, source: str, output: Any) -> list[str]:
    if source not in layout.routers:
        return []
    value = output if source == START else layout.nodes[source].output.parse(output)
    choice = layout.routers[source](value)
    several = choice if isinstance(choice, list | tuple) else [choice]
    chosen = [layout.name_of(each) for each in several]
    declared = layout.targets(source, "route")
    if not chosen or not set(chosen) <= set(declared):
        raise TreadleError(f"its route chose {chosen}, but must choose among {declared}")
    if repeated := [name for name in chosen if chosen.count(name) > 1]:
        raise TreadleError(
            f"its route chose {repeated[0]} {chosen.count(repeated[0])} times, and each would get "
            "the same input: to run a node once for each item of a list, add it with graph.map"
        )
    return chosen
