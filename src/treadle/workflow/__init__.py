"""Graphs of typed functions and agents, which can pause for a person and outlive a process."""

from treadle.workflow.compiled import Workflow
from treadle.workflow.execution import WorkflowOptions
from treadle.workflow.graph import Graph, GraphError
from treadle.workflow.layout import END, START
from treadle.workflow.node import NodeContext, NodeOptions
from treadle.workflow.state import (
    NodeEnd,
    NodeStart,
    State,
    WorkflowEnd,
    WorkflowEvent,
    WorkflowResult,
    WorkflowStart,
)

__all__ = [
    "END",
    "START",
    "Graph",
    "GraphError",
    "NodeContext",
    "NodeEnd",
    "NodeOptions",
    "NodeStart",
    "State",
    "Workflow",
    "WorkflowEnd",
    "WorkflowEvent",
    "WorkflowOptions",
    "WorkflowResult",
    "WorkflowStart",
]
