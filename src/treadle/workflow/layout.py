"""How nodes are connected: its faults, and its drawing."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from treadle.tools.signature import members
from treadle.workflow.node import MapNode, Node, fits

START = "__start__"
END = "__end__"


class Edge(Struct, frozen=True):
    source: str
    target: str
    kind: Literal["always", "route", "join", "denied"] = "always"


class Layout(Struct):
    nodes: dict[str, Node] = {}
    edges: list[Edge] = []
    routers: dict[str, Callable[[Any], Any]] = {}

    def name_of(self, node: Any) -> str:
        """A node is named by its name, or by its function."""
        if isinstance(node, str):
            return node
        names = [name for name, each in self.nodes.items() if each.function == node]
        return names[0] if len(names) == 1 else getattr(node, "__name__", repr(node))

    def targets(self, source: str, kind: str) -> list[str]:
        return [edge.target for edge in self.edges if (edge.source, edge.kind) == (source, kind)]

    def after(self, source: str) -> list[Node]:
        """The nodes that any edge leads to from `source`."""
        names = [edge.target for edge in self.edges if edge.source == source]
        return [self.nodes[name] for name in names if name in self.nodes]

    def joined(self, target: str) -> list[str]:
        return [edge.source for edge in self.edges if (edge.target, edge.kind) == (target, "join")]

    def faults(self) -> list[str]:
        named = {end for edge in self.edges for end in (edge.source, edge.target)}
        if unknown := sorted(named - {START, END, *self.nodes}):
            return [f"there is no node {name!r}" for name in unknown]
        if not any(edge.source == START for edge in self.edges):
            return ["nothing follows START"]
        reached = _closure(START, [(edge.source, edge.target) for edge in self.edges])
        onward = [(edge.target, edge.source) for edge in self.edges if edge.kind != "denied"]
        ending = _closure(END, onward)
        return [
            *(f"{name} cannot be reached from START" for name in self.nodes if name not in reached),
            *(
                f"{name} is a dead end: no way leads to END"
                for name in self.nodes
                if name not in ending
            ),
            *(fault for edge in self.edges for fault in self._edge_faults(edge)),
        ]

    def mermaid(self) -> str:
        ids = {START: "start", END: "finish"} | {n: f"n{i}" for i, n in enumerate(self.nodes)}
        arrows = {"always": "-->", "route": "-.->", "join": "==>", "denied": "-. denied .->"}
        lines = ["flowchart TD", "start([START])", "finish([END])"]
        for name, node in self.nodes.items():
            label = f'"{_label(name)}"'
            lines.append(f"{ids[name]}[{f'[{label}]' if isinstance(node, MapNode) else label}]")
        lines += [f"{ids[e.source]} {arrows[e.kind]} {ids[e.target]}" for e in self.edges]
        return "\n    ".join(lines)

    def _edge_faults(self, edge: Edge) -> Iterator[str]:
        if edge.source == END or edge.target == START:
            yield "no edge can leave END or enter START"
        if edge.kind == "denied" and isinstance(self.nodes.get(edge.source), MapNode):
            yield f"{edge.source} is a map: for on_denial, map a workflow that has it"
        if edge.target not in self.nodes:
            return
        target = self.nodes[edge.target]
        takes = list(target.takes.items())
        if edge.kind == "join":
            sources = self.joined(edge.target)
            if not target.needs <= len(sources) <= len(takes):
                if edge.source == sources[0]:
                    yield f"{edge.target} joins {len(sources)} nodes, so needs as many parameters"
                return
            takes = [takes[sources.index(edge.source)]]
        elif target.needs > 1:
            yield f"{edge.target} has {target.needs} parameters, but only a join gives several"
        source = self.nodes.get(edge.source)
        if source and takes:
            given = (
                next(iter(source.takes.values()), Any) if edge.kind == "denied" else source.gives
            )
            # A route may send each member of a union its own way.
            options = members(given) if edge.kind == "route" else [given]
            wanted = takes[0][1]
            if not any(fits(option, wanted) for option in options):
                yield f"{edge.source} gives {_name(given)}, but {edge.target} takes {_name(wanted)}"


def _closure(first: str, links: Iterable[tuple[str, str]]) -> set[str]:
    following: dict[str, list[str]] = {}
    for source, target in links:
        following.setdefault(source, []).append(target)
    seen = {first}
    waiting = [first]
    while waiting:
        new = set(following.get(waiting.pop(), ())) - seen
        seen |= new
        waiting += new
    return seen


def _name(kind: Any) -> str:
    return kind.__name__ if type(kind) is type else str(kind)


def _label(name: str) -> str:
    return "".join(c if c.isalnum() or c in " _-" else f"#{ord(c)};" for c in name)
