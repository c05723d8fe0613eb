"""What a workflow asks a person: whether a step may run, what became of it, or for a value."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from treadle.llm import Emit, Json
from treadle.review import RISKS, Review, Reviewer, ReviewRequest, Risk
from treadle.runner import Ask, Deny
from treadle.runner.events import ReviewRequested
from treadle.tools.shape import Shape, as_json
from treadle.workflow.node import Node, Waiting
from treadle.workflow.state import Step

MAX_INVALID_EDITS = 10

UNKNOWN = (
    "was interrupted, and its outcome is unknown. Approve to run it again, or edit with "
    '{"output": ...} if it had done its work.'
)


class DeniedError(Exception):
    """A person or a policy refused a step. The message is their reason."""


class Approvals(Reviewer):
    """`approve` and `settle_unknown` change the step, or raise `DeniedError` or `Waiting`."""

    def __init__(
        self,
        run_id: str,
        origin: str,
        answers: Sequence[Review],
        reviewer: Reviewer | None,
        emit: Emit,
    ) -> None:
        self._run_id = run_id
        self._origin = origin
        self._reviewer = reviewer
        self._emit = emit
        self._answers = {review.request_id: review for review in answers}

    async def review(self, request: ReviewRequest) -> Review | None:
        """A stored answer, else the reviewer's."""
        if request.id in self._answers or self._reviewer is None:
            return self._answers.get(request.id)
        return await self._reviewer.review(replace(request, run_id=self._run_id))

    async def approve(self, step: Step, node: Node) -> None:
        step.arguments = await self._judge(step, node, step.arguments, None)

    async def settle_unknown(self, step: Step, node: Node) -> None:
        def check(patch: Json) -> object:
            return node.checked_output(patch["output"]) if "output" in patch else node.parse(patch)

        ask = Ask(f"{node.name} {UNKNOWN}", "high")
        patch = await self._ask(f"{step.id}/{step.attempts}", node, step.arguments, ask, check)
        if patch and "output" in patch:
            step.output = patch["output"]
            step.status = "finished"
        elif patch:
            step.arguments = await self._judge(step, node, step.arguments | patch, ask.risk)

    async def ask_for_value(
        self, step: Step, node: Node, question: str, repeat: int, shape: Shape
    ) -> Any:
        """A person's value. `repeat` counts the earlier times that this attempt asked the same."""

        def check(patch: Json) -> object:
            if "value" not in patch:
                raise ValueError("it needs a value: use request.answer(value)")
            return shape.parse(patch["value"])

        key = f"{repeat}:{question}"
        if key not in step.answers:
            ask = Ask(question, details={"schema": shape.schema})
            step_id = f"{step.id}/ask/{repeat}"
            patch = await self._ask(step_id, node, step.arguments, ask, check, needs_edit=True)
            step.answers[key] = (patch or {})["value"]
        return shape.parse(as_json(step.answers[key]))

    async def _judge(self, step: Step, node: Node, arguments: Json, approved: Risk | None) -> Json:
        """The policy is applied afresh in each process, and again to arguments that were edited."""
        while node.review is not None:
            values = node.parse(arguments)
            verdict = node.review(**values) if callable(node.review) else node.review
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
            if not isinstance(verdict, Deny | Ask | None):
                raise TypeError(f"its review gave {verdict!r}, but must give Ask, Deny or None")
            if isinstance(verdict, Deny):
                raise DeniedError(verdict.reason)
            if verdict is None or (approved and RISKS.index(verdict.risk) <= RISKS.index(approved)):
                break
            patch = await self._ask(step.id, node, arguments, verdict, node.parse)
            if patch is None:
                break
            arguments = arguments | patch
            approved = verdict.risk
        return arguments

    async def _ask(
        self,
        step_id: str,
        node: Node,
        arguments: Json,
        ask: Ask,
        check: Callable[[Json], object],
        needs_edit: bool = False,
    ) -> Json | None:
        """None for an approval, or an edit's patch, for which `check` raised no `ValueError`.

        A stored answer stands for good, so one that cannot be used must lead to a new question.
        """
        key = f"{self._origin}/{step_id}"
        summary = ask.reason
        for number in range(1, MAX_INVALID_EDITS + 1):
            review = await self._answer(
                ReviewRequest.about(key, node.name, arguments, summary, ask.risk, ask.details)
            )
            if review.decision == "approve" and not needs_edit:
                return None
            try:
                patch: Json = as_json(review.patch)
                check(patch)
                return patch
            except (TypeError, ValueError) as error:
                fault = f"{'Answer' if needs_edit else 'Edit'} {number} was not valid: {error}"
                summary = f"{ask.reason} {fault}"
        raise ValueError(fault)

    async def _answer(self, request: ReviewRequest) -> Review:
        if request.id not in self._answers:
            await self._emit(ReviewRequested(replace(request, run_id=self._run_id)))
        review = await self.review(request)
        if review is None:
            raise Waiting([request])
        if review.decision == "deny":
            raise DeniedError(review.comment)
        return review
