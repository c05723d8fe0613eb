"""Describing a workflow."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, Unpack, overload

from treadle.errors import ConfigError
from treadle.runner import Runner
from treadle.workflow.agent import agent_function
from treadle.workflow.compiled import Workflow
from treadle.workflow.layout import END, START, Edge, Layout
from treadle.workflow.node import MapNode, Node, NodeOptions

F = TypeVar("F", bound=Callable[..., Any])
#: A node's name, its function, `START` or `END`.
NodeRef = str | Callable[..., Any]


class GraphError(ConfigError):
    """A graph cannot run as it is described. `faults` has each reason."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__("; ".join(faults))
        self.faults = faults


class Graph:
    """Nodes and edges, to `compile`. A node's output is the input of those that follow it."""

    def __init__(self, name: str = "workflow") -> None:
        self.name = name
        self._layout = Layout()

    @overload
    def node(self, function: F, /, **options: Unpack[NodeOptions]) -> F: ...
    @overload
    def node(self, /, **options: Unpack[NodeOptions]) -> Callable[[F], F]: ...
    def node(self, function: Any = None, /, **options: Unpack[NodeOptions]) -> Any:
        """Add a plain or async function. It works as a decorator, with or without options."""
        if function is None:
            return lambda function: self.node(function, **options)
        self._add_node(Node(function, **options))
        return function

    def agent(self, runner: Runner, output: Any = str, **options: Unpack[NodeOptions]) -> str:
        """Add a runner, whose prompt is its input. Returns the node's name."""
        return self._add_node(_nested_node(runner, output, options))

    def workflow(self, workflow: Workflow, **options: Unpack[NodeOptions]) -> str:
        """Add another workflow, which pauses and resumes with this one. Returns the node's name."""
        return self._add_node(_nested_node(workflow, None, options))

    @overload
    def map(
        self,
        work: Runner | Workflow,
        /,
        *,
        concurrency: int = ...,
        output: Any = ...,
        **options: Unpack[NodeOptions],
    ) -> str: ...
    @overload
    def map(self, work: F, /, *, concurrency: int = ..., **options: Unpack[NodeOptions]) -> F: ...
    @overload
    def map(
        self, /, *, concurrency: int = ..., **options: Unpack[NodeOptions]
    ) -> Callable[[F], F]: ...
    def map(
        self,
        work: Any = None,
        /,
        *,
        concurrency: int = 8,
        output: Any = str,
        **options: Unpack[NodeOptions],
    ) -> Any:
        """Add a node that takes a list, runs `work` on each item, and gives the results in order.

        `work` is a function, a workflow, or a runner whose answers have the type `output`. Each
        item is checkpointed, retried and reviewed by itself, and `concurrency` run at once. It
        works as a decorator. For a runner or a workflow it returns the node's name.
        """
        if work is None:
            return lambda function: self.map(function, concurrency=concurrency, **options)
        if isinstance(work, Runner | Workflow):
            return self._add_node(MapNode(_nested_node(work, output, options), concurrency))
        self._add_node(MapNode(Node(work, **options), concurrency))
        return work

    def edge(self, *path: NodeRef) -> None:
        """Lead each of these to the next. Several edges from one node run in parallel."""
        if len(path) < 2:
            raise GraphError(["an edge needs two nodes or more"])
        for source, target in itertools.pairwise(path):
            self._add(source, target, "always")

    def route(self, source: NodeRef, choose: Callable[[Any], Any], to: Sequence[NodeRef]) -> None:
        """After `source`, go where `choose(output)` says: one of `to`, or a list of them."""
        name = self._layout.name_of(source)
        if name in self._layout.routers:
            raise GraphError([f"{name} has a route already"])
        self._layout.routers[name] = choose
        for target in to:
            self._add(source, target, "route")

    def join(self, sources: Sequence[NodeRef], target: NodeRef) -> None:
        """Run `target` once all of `sources` have finished, with their outputs in this order."""
        name = self._layout.name_of(target)
        if name == END or self._layout.joined(name):
            raise GraphError([f"a join needs a node of its own, not {name}"])
        for source in sources:
            self._add(source, target, "join")

    def on_denial(self, source: NodeRef, target: NodeRef) -> None:
        """If the review of `source` denies it, give its input to `target` rather than stop."""
        self._add(source, target, "denied")

    def compile(self, max_steps: int = 128) -> Workflow:
        """Raises `GraphError` with every unreachable node, dead end and mismatch of types."""
        layout = self._layout
        if faults := layout.faults():
            raise GraphError(faults)
        frozen = Layout(dict(layout.nodes), list(layout.edges), dict(layout.routers))
        return Workflow(self.name, frozen, max_steps)

    def _add_node(self, node: Node) -> str:
        if node.name in (START, END, *self._layout.nodes):
            raise GraphError([f"there is a node named {node.name} already"])
        self._layout.nodes[node.name] = node
        return node.name

    def _add(self, source: NodeRef, target: NodeRef, kind: Any) -> None:
        edge = Edge(self._layout.name_of(source), self._layout.name_of(target), kind)
        if edge not in self._layout.edges:
            self._layout.edges.append(edge)


def _nested_node(work: Runner | Workflow, output: Any, options: NodeOptions) -> Node:
    function = work._as_function() if isinstance(work, Workflow) else agent_function(work, output)
    # It is repeatable because it goes on from its own record of what it had done.
    options = {"name": work.name or "agent", "repeatable": True, **options}
    return Node(function, **options)
