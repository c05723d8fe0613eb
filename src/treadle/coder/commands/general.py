"""/help, /mode, /cost, /clear, /tasks and /init."""

from treadle.coder.command import Answer, Choice
from treadle.coder.config import Mode
from treadle.coder.session import CodingSession
from treadle.coder.shell import Job
from treadle.coder.turn import Turn
from treadle.errors import ConfigError
from treadle.llm import Text

TASK_OUTPUT_LINES = 30
MODES: dict[Mode, str] = {
    "default": "Edits and commands run unasked while a sandbox works",
    "accept-edits": "As default, and edits run unasked even with no sandbox",
    "plan": "Read only, ending with a plan to approve",
    "yolo": "Only leaving the sandbox asks; deny rules still hold",
}
INIT_PROMPT = """\
Study this project, then write an AGENTS.md at its root for coding agents that will work here. If \
there is one, or a CLAUDE.md, improve that instead. Give the commands that build, test and lint \
(run them to check), the layout, and the conventions that a newcomer would get wrong. Leave out \
what is obvious from the files. Keep it under 60 lines."""


class GeneralCommands:
    """Each method is the command of its name, and takes its arguments."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session

    async def help(self, arguments: str) -> Answer:
        commands = sorted(self._session.commands.items())
        width = min(24, max(len(name) for name, _ in commands))
        return Answer(text="\n".join(f"/{n:<{width}}  {c.description}" for n, c in commands))

    async def mode(self, arguments: str) -> Answer:
        session = self._session
        if not arguments:
            choices = [Choice(m, m, detail, m == session.mode) for m, detail in MODES.items()]
            return Answer(text="Mode", choices=choices)
        mode = next((mode for mode in MODES if mode == arguments), None)
        if mode is None:
            raise ConfigError(f"there is no mode {arguments!r}: use {', '.join(MODES)}")
        await session.set_mode(mode)
        return Answer(text=f"Mode: {mode}")

    async def cost(self, arguments: str) -> Answer:
        usage = self._session.usage
        rows = {
            "Input": f"{usage.input_tokens:,}",
            "Cache read": f"{usage.cache_read_tokens:,}",
            "Cache write": f"{usage.cache_write_tokens:,}",
            "Output": f"{usage.output_tokens:,}",
            "Cost": "unknown: no price is set" if usage.cost is None else f"${usage.cost:.4f}",
        }
        return Answer(text="\n".join(f"{name:<12}{value}" for name, value in rows.items()))

    async def clear(self, arguments: str) -> Answer:
        await self._session.clear()
        return Answer(text="The context is empty. The earlier messages stay in the session's file.")

    async def tasks(self, arguments: str) -> Answer:
        tasks = self._session.tasks
        match arguments.split():
            case []:
                return Answer(text=tasks.listing())
            case ["stop"]:
                choices = [Choice(f"stop {t.id}", t.id, t.description) for t in tasks.running]
                return Answer(
                    text="Stop a task" if choices else "None is running.", choices=choices
                )
            case ["stop", task_id]:
                await tasks[task_id].stop()
                return Answer(text=f"Stopped {task_id}.")
            case [task_id]:
                return Answer(text=self._describe_task(task_id))
        raise ConfigError("use /tasks, /tasks ID or /tasks stop ID")

    def _describe_task(self, task_id: str) -> str:
        task = self._session.tasks[task_id]
        if not isinstance(task, Job):
            return f"{task.id} ({task.state}): {task.description}"
        lines = task.tail().splitlines()[-TASK_OUTPUT_LINES:]
        head = f"{task.summary}: {task.description}"
        return "\n".join([head, *task.addresses, *lines, f"All its output: {task.log}"])

    async def init(self, arguments: str) -> Answer:
        return Answer(turn=Turn([Text(f"{INIT_PROMPT}\n\n{arguments}".strip())]))
