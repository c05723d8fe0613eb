"""Running a review, and turning the findings that the person picks into a prompt."""

import re
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.agents import Agents
from treadle.coder.agents.definitions import BUILT_IN
from treadle.coder.command import Answer, Choice
from treadle.coder.exchange import record_answer, record_prompt
from treadle.coder.review.changes import Changes, changes_for
from treadle.coder.session import CodingSession
from treadle.coder.turn import Turn
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Conversation, Text
from treadle.runner import Result, Runner
from treadle.spawn import Child

#: The section of a conversation's state that holds the latest review's findings.
STATE = "review"
MAX_DIFF_CHARACTERS = 300_000
_CHARACTERS_PER_TOKEN_OF_WINDOW = 1.5  # which leaves over half of it for reading files
_INSTRUCTIONS = """\
You review a change that someone else wrote, and cannot edit anything. Read the code around it and \
its callers. Report only faults that the change brings in and that its author would want to fix: \
wrong results, crashes, lost data, security holes, broken callers, tests that cannot fail. Check \
each against the code, and say which input shows it. Leave out style and guesses. No findings is a \
good answer. Give each finding's path from the project's root, and its line in the new version."""

Severity = Literal["high", "medium", "low"]


class Finding(Struct, frozen=True):
    """One fault, and where it is."""

    file: str
    line: int
    severity: Severity
    title: str
    detail: str = ""

    @property
    def place(self) -> str:
        """As editors and terminals follow it."""
        return f"{self.file}:{self.line}"


class Report(Struct, frozen=True):
    """What the reviewer must answer with."""

    findings: list[Finding]
    summary: str = ""


async def review_command(session: CodingSession, arguments: str) -> Answer:
    """/review runs one, and `/review fix` takes the numbers of its findings, or `all`."""
    words = arguments.replace(",", " ").split()
    if words[:1] == ["fix"] and all(word.isdecimal() or word in ("fix", "all") for word in words):
        return _fix(session, [word for word in words if word != "fix"])
    changes = await changes_for(session, arguments)
    if not changes.diff.strip():
        return Answer(text=f"There is nothing to review in {changes.title}.")

    async def proceed(turn: Turn) -> Result[Any]:
        return await _review(session, turn, changes)

    result = await session.perform(Turn([Text(f"/review {arguments}".strip())]), proceed)
    if result.reason == "cancelled":
        return Answer()
    if result.reason != "completed":
        raise TreadleError(f"the review did not finish: {result.error or result.reason}")
    if not session.options.interactive:  # where no reply is shown, only the command's answer
        return Answer(text=result.text, format="markdown")
    return _fix(session, []) if result.output and result.output.findings else Answer()


async def _review(session: CodingSession, turn: Turn, changes: Changes) -> Result[Any]:
    model = session.models.get("review" if "review" in session.settings.roles else "main")
    window = (await model.info()).context_window or MAX_DIFF_CHARACTERS
    room = min(MAX_DIFF_CHARACTERS, int(window * _CHARACTERS_PER_TOKEN_OF_WINDOW))
    prompt, left_out = _prompt(changes, room)
    manager = session.get(Agents).manager
    explore = next(definition for definition in BUILT_IN if definition.name == "explore")
    definition = replace(explore, name="review", prompt=_INSTRUCTIONS)

    async def work(child: Child, runner: Runner) -> Result[Any]:
        root = session.workspace.root
        workspace = replace(session.workspace, cwd=root, agent=child.id, agent_type="review")
        return await runner.run(
            prompt,
            output=Report,
            conversation=Conversation(notes=await manager.opening_notes(workspace)),
            deps=workspace,
            budget=turn.budget,
            cancel=child.cancel,
        )

    child = manager.launch(definition, changes.title, work, model=model, prefix="review")
    try:
        async with turn.cancel.scope():
            await child.wait()
    finally:
        await child.stop()
    assert child.result is not None
    result = replace(child.result, text="")
    if result.reason == "completed" and result.output:
        ranks = get_args(Severity)
        findings = sorted(result.output.findings, key=lambda each: ranks.index(each.severity))
        result.text = _markdown(changes, Report(findings, result.output.summary), left_out)
        session.conversation.state[STATE] = {"findings": msgspec.to_builtins(findings)}
        await record_prompt(session, turn.blocks)
        await record_answer(session, result.text)
    return result


def _prompt(changes: Changes, room: int) -> tuple[str, list[str]]:
    """The reviewer's prompt, and the files whose diffs do not fit: the largest go first."""
    parts = list(filter(None, re.split(r"(?m)^(?=diff --git )", changes.diff)))
    dropped = []
    size = len(changes.diff)
    for part in sorted(parts, key=len, reverse=True):
        if size > room:
            size -= len(part)
            dropped.append(part)
    left_out = [part.partition("\n")[0].rpartition(" b/")[2] for part in dropped]
    lines = [f"Review {changes.title}."]
    if changes.focus:
        lines.append(f"The user asks you to look at this: {changes.focus}")
    if not changes.on_disk:
        lines.append(
            "The files on disk are of another version. Where they differ, the diff counts."
        )
    if left_out:
        lines.append(
            f"These also changed, too much to show. Read them: {', '.join(left_out[:200])}"
        )
    diff = "".join(part for part in parts if part not in dropped)
    return "\n".join([*lines, "", f"<diff>\n{diff}\n</diff>"]), left_out


def _markdown(changes: Changes, report: Report, left_out: list[str]) -> str:
    number = len(report.findings)
    found = f"{number or 'no'} finding{'s' * (number != 1)}"
    paragraphs = [f"Reviewed {changes.title}: {found}. {report.summary}".strip()]
    for place, finding in enumerate(report.findings, 1):
        head = f"{place}. `{finding.place}` ({finding.severity}) {' '.join(finding.title.split())}"
        paragraphs.append("\n   ".join([head, *finding.detail.strip().splitlines()]))
    if left_out:
        paragraphs.append(f"Too large to show the reviewer as diffs: {', '.join(left_out[:20])}")
    return "\n\n".join(paragraphs)


def _fix(session: CodingSession, picked: list[str]) -> Answer:
    stored = session.conversation.state.get(STATE, {}).get("findings", [])
    findings = {str(n): f for n, f in enumerate(msgspec.convert(stored, list[Finding]), 1)}
    if not findings:
        raise ConfigError("this session has no findings to fix: run /review first")
    if not picked:
        choices = [Choice(f"fix {n}", each.place, each.title) for n, each in findings.items()]
        choices += [Choice("fix all", "All of them")] * (len(findings) > 1)
        return Answer(text="Fix which findings?", choices=choices, multiple=True)
    numbers = list(findings) if "all" in picked else list(dict.fromkeys(picked))
    if unknown := [number for number in numbers if number not in findings]:
        raise ConfigError(f"there is no finding {unknown[0]}: give 1 to {len(findings)}, or all")
    lines = ["Fix these findings of the review, and no others. If one is wrong, say why instead."]
    lines += [f"- {findings[n].place}: {findings[n].title}. {findings[n].detail}" for n in numbers]
    text = f"Fixing {', '.join(findings[number].place for number in numbers)}."
    return Answer(text=text, turn=Turn([Text("\n".join(lines))]))
