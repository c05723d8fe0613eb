"""The record of child agents: their ids, whose each one is, and how deeply it is nested."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from msgspec import Struct

from treadle.llm import Emit
from treadle.runner import Result
from treadle.spawn.child import Child, stop_all
from treadle.tools import ToolError

MAX_FINISHED = 1000  # the most ended children that are remembered


class _Entry(Struct, frozen=True):
    child: Child
    parent: str | None
    depth: int


class ChildRegistry:
    """Starts children within limits, and knows them afterwards.

    A `parent` is a child's id, or any other key that stands for a top-level agent.
    """

    def __init__(self, max_depth: int, max_running: int) -> None:
        self._max_depth = max_depth
        self._max_running = max_running
        self._entries: dict[str, _Entry] = {}
        self._counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Child]:
        return iter([entry.child for entry in self._entries.values()])

    def admit(self, prompt: str, parent: str | None) -> None:
        """Raise `ToolError` unless `parent` may start one more child."""
        if not prompt.strip():
            raise ToolError("The prompt is empty. Say all that the child needs to know.")
        if not self.may_delegate(parent):
            raise ToolError("Children cannot be nested this deep. Do the work yourself.")
        if sum(child.state == "running" for child in self.children_of(parent)) >= self._max_running:
            raise ToolError(
                f"{self._max_running} children are running already. Wait for one to end."
            )

    def start(
        self,
        parent: str | None,
        description: str,
        work: Callable[[Child], Awaitable[Result[Any]]],
        emit: Emit,
        *,
        taken: Callable[[str], bool],
        prefix: str = "agent",
    ) -> Child:
        """Start `work` as a child of `parent`. When it ends, its own children are stopped.

        Its id is `prefix` and a number, passing over those that are `taken`, as by an earlier
        process that worked on the same conversation.
        """

        async def live(child: Child) -> Result[Any]:
            try:
                return await work(child)
            finally:
                await stop_all(self.children_of(child.id))

        for old in [child for child in self if child.state != "running"][:-MAX_FINISHED]:
            self.forget(old)
        child = Child(self._new_id(prefix, taken), description, live, emit)
        self._entries[child.id] = _Entry(child, parent, self._depth(parent) + 1)
        return child

    def may_delegate(self, agent: str | None) -> bool:
        """Whether children of this agent would be within the limit on nesting."""
        return self._depth(agent) < self._max_depth

    def children_of(self, parent: str | None) -> list[Child]:
        """Those that `parent` started itself, running or not."""
        return [entry.child for entry in self._entries.values() if entry.parent == parent]

    def find(self, parent: str | None, child_id: str) -> Child | None:
        """The child with this id, if `parent` started it."""
        entry = self._entries.get(child_id)
        return entry.child if entry and entry.parent == parent else None

    def forget(self, child: Child) -> None:
        """Drop a child whose result has been delivered."""
        self._entries.pop(child.id, None)

    async def stop(self) -> None:
        """Stop every child, and return when all have ended."""
        await stop_all(list(self))

    def _depth(self, agent: str | None) -> int:
        return self._entries[agent].depth if agent in self._entries else 0

    def _new_id(self, prefix: str, taken: Callable[[str], bool]) -> str:
        while True:
            self._counts[prefix] += 1
            if not taken(child_id := f"{prefix}-{self._counts[prefix]}"):
                return child_id
