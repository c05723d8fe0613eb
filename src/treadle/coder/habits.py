"""The names and shapes that models bring from other agents, taken for what they mean here.

This happens before anything judges a call, so rules, hooks and undo see only Treadle's own tools.
Nothing is added to what the model is offered.
"""

import re
import shlex
from collections.abc import Callable
from typing import Any, TypeGuard

from msgspec.structs import replace

from treadle.coder.patch_format import patch_in_command
from treadle.llm import Json, ToolUse, prefers_apply_patch
from treadle.tools import RunContext, Tool, ToolSource

#: Keyed by the other name in lower case, without its underscores.
_TOOLS = {
    **dict.fromkeys(("bash", "shell", "shellcommand", "execcommand", "runshellcommand"), "bash"),
    **dict.fromkeys(("read", "readfile", "viewimage", "listdir", "ls"), "read"),
    **dict.fromkeys(("edit", "multiedit"), "edit"),
    **dict.fromkeys(("write", "writefile"), "write"),
    **dict.fromkeys(("todowrite", "updateplan"), "todo"),
    **dict.fromkeys(("task", "agent"), "task"),
    **dict.fromkeys(("taskoutput", "bashoutput"), "task_status"),
    **dict.fromkeys(("taskstop", "killshell", "killbash"), "task_stop"),
    **dict.fromkeys(("askuserquestion", "requestuserinput"), "ask_user"),
    "applypatch": "apply_patch",
    "exitplanmode": "exit_plan_mode",
    "glob": "glob",
    "grep": "grep",
    "skill": "skill",
    "webfetch": "web_fetch",
    "websearch": "web_search",
    "writestdin": "bash",
}
#: The tools whose work a patch can do.
_IN_A_PATCH = ("edit", "write")
_TASK_ID = dict.fromkeys(("task_id", "shell_id", "bash_id", "session_id"), "id")
#: For each tool, other names of its arguments. `ArgumentRepair` mends the near misses.
_ARGUMENTS = {
    "apply_patch": {"input": "patch", "patchText": "patch"},
    "bash": {"cmd": "command", "workdir": "cwd", "working_directory": "cwd"},
    "grep": {
        "-A": "after",
        "-B": "before",
        "-C": "context",
        "-i": "ignore_case",
        "head_limit": "limit",
        "output_mode": "output",
    },
    "read": {"start_line": "offset", "dir_path": "path"},
    "task_status": _TASK_ID,
    "task_stop": _TASK_ID,
    "task_wait": _TASK_ID,
    "todo": {"plan": "todos"},
}
#: Arguments that only tune another agent's display or waiting, or ask for what is done anyway.
_UNNEEDED = {
    "bash": ("justification", "login", "max_output_tokens", "prefix_rule"),
    "grep": ("-n",),
    "web_fetch": ("prompt",),  # the model gets the page itself, and can answer that
}
#: ripgrep's names for kinds of file, where one is not simply the suffix.
_SUFFIXES = {
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,hh,h",
    "csharp": "cs",
    "js": "js,jsx,mjs,cjs,vue",
    "kotlin": "kt,kts",
    "markdown": "md,markdown",
    "py": "py,pyi",
    "python": "py,pyi",
    "ruby": "rb",
    "rust": "rs",
    "sh": "sh,bash,zsh",
    "ts": "ts,tsx,mts,cts",
    "typescript": "ts,tsx,mts,cts",
    "yaml": "yaml,yml",
}


class Habits(ToolSource):
    """An agent's tools, under other agents' names too. Each model is offered one edit tool."""

    def __init__(self, tools: ToolSource) -> None:
        self._tools = tools

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        """With `apply_patch` for the models that were trained on it, and `edit` for the rest."""
        tools = list(await self._tools.list_tools(ctx))
        names = {tool.name for tool in tools}
        trained = ctx.provider is not None and prefers_apply_patch(ctx.provider.name)
        patches = trained and {"apply_patch", *_IN_A_PATCH} <= names
        return [tool for tool in tools if tool.name != ("edit" if patches else "apply_patch")]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        """A tool that really has the name comes first."""
        found = await self._tools.resolve(call, ctx)
        name = found[0].name if found else _TOOLS.get(call.name.lower().replace("_", ""))
        if name is None:
            return None
        meant = _translate(found[1] if found else call, name)
        if meant.name == "apply_patch":  # this raises for a subagent that may not do either
            for other in _IN_A_PATCH:
                await self._tools.resolve(replace(meant, name=other), ctx)
        if found and meant.name == name:
            return found[0], meant
        return await self._tools.resolve(meant, ctx)


def _translate(call: ToolUse, name: str) -> ToolUse:
    given = dict(call.input)
    for other, own in _ARGUMENTS.get(name, {}).items():
        if other in given and given.get(own) is None:
            given[own] = given.pop(other)
    for unneeded in _UNNEEDED.get(name, ()):
        given.pop(unneeded, None)
    if name == "apply_patch" and call.malformed and call.malformed.lstrip().startswith("***"):
        return replace(call, name=name, input={"patch": call.malformed}, malformed=None)
    if reshape := _RESHAPERS.get(name):
        name = reshape(given, call.name) or name
    return replace(call, name=name, input=given)


# Each of these changes the arguments in place. It returns a tool's name if another one is meant.


def _bash(given: Json, called: str) -> str | None:
    if "session_id" in given:
        return _write_stdin(given)
    patch = None
    command = given.get("command")
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        if len(command) == 2 and command[0] in ("apply_patch", "applypatch"):
            command = f"apply_patch <<END_OF_THE_PATCH\n{command[1]}\nEND_OF_THE_PATCH"
        elif len(command) == 3 and re.fullmatch(r"(/\S*/)?(ba)?sh -l?c", " ".join(command[:2])):
            command = command[2]
        else:
            command = command[0] if len(command) == 1 else shlex.join(command)
        given["command"] = command
    if isinstance(command, str) and isinstance(folder := given.get("cwd") or "", str):
        patch = patch_in_command(command, folder)
    if patch is not None:
        given.clear()
        given["patch"] = patch
        return "apply_patch"
    if _is_number(milliseconds := given.pop("timeout_ms", None)):
        given.setdefault("timeout", milliseconds / 1000)
    elif _in_milliseconds(given.get("timeout"), called):
        given["timeout"] /= 1000
    given.pop("yield_time_ms", None)  # a slow command becomes a job here too, only later
    escalated = given.pop("sandbox_permissions", None) == "require_escalated"
    flags = [
        given.pop(key, None) for key in ("dangerouslyDisableSandbox", "with_escalated_permissions")
    ]
    if escalated or True in flags:
        given["sandbox"] = False
    if re.fullmatch(r"(/\S*/)?(ba)?sh", str(given.get("shell"))):
        del given["shell"]
    return None


def _write_stdin(given: Json) -> str | None:
    job = _job_id(given["session_id"])
    text = given.get("chars")
    milliseconds = given.get("yield_time_ms")
    given.clear()
    if text:
        given.update(command=text, job=job)
        return None
    given.update(id=job, timeout=milliseconds / 1000 if _is_number(milliseconds) else 10)
    return "task_wait"


def _in_milliseconds(timeout: Any, called: str) -> bool:
    """Nobody means 5000 seconds, but 3600 and 7200 are hours."""
    if not _is_number(timeout) or timeout < 1000:
        return False
    round_thousands = timeout > 1800 and timeout % 1000 == 0
    return bool(called[0].isupper() or round_thousands or timeout >= 10_000)


def _grep(given: Json, called: str) -> None:
    if given.get("output") == "files_with_matches":
        given["output"] = "files"
    if given.pop("multiline", None) and isinstance(given.get("pattern"), str):
        given["pattern"] = "(?s)" + given["pattern"]
    if isinstance(path := given.get("path"), str) and "*" in path and not given.get("glob"):
        folder, slash, _ = path.partition("*")[0].rpartition("/")
        given.update(path=folder + slash, glob="./" + path.removeprefix(folder + slash))
    kind = given.get("type")
    glob = given.get("glob") or "**"
    if isinstance(kind, str) and isinstance(glob, str):
        del given["type"]
        if kind and glob.endswith(("*", "/")):  # any other glob names its files itself
            folder = glob.rstrip("*") + "**/" * glob.endswith(("**", "/"))
            given["glob"] = f"{folder}*.{{{_SUFFIXES.get(kind, kind)}}}"


def _read(given: Json, called: str) -> None:
    if pages := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(given.get("pages"))):
        del given["pages"]
        given.update(offset=int(pages[1]), end_line=int(pages[2] or pages[1]))
    first = given.get("offset") or 1
    if _is_number(first) and _is_number(last := given.get("end_line")) and last >= first:
        given.setdefault("limit", given.pop("end_line") - first + 1)


def _todo(given: Json, called: str) -> None:
    if isinstance(items := given.get("todos"), list) and all(isinstance(i, dict) for i in items):
        given["todos"] = [
            {"content": item["step"], "status": item.get("status")} if "step" in item else item
            for item in items
        ]


def _task(given: Json, called: str) -> str | None:
    if "id" in given and given["id"] is not None:
        given["id"] = _job_id(given["id"])
    if _in_milliseconds(given.get("timeout"), called):
        given["timeout"] /= 1000
    if called != "TaskOutput":
        return None
    if given.pop("block", True):
        given.setdefault("timeout", 30)
        return "task_wait"
    given.pop("timeout", None)
    return None


def _ask_user(given: Json, called: str) -> None:
    questions = given.get("questions")
    if not (
        isinstance(questions, list) and questions and all(isinstance(q, dict) for q in questions)
    ):
        return
    del given["questions"]
    asked = [
        (str(q.get("question", "")), list(map(_choice, q.get("options") or ()))) for q in questions
    ]
    if len(asked) == 1:
        given.update(question=asked[0][0], choices=asked[0][1])
    else:  # one answer in the person's own words then covers them all
        given["question"] = "\n".join(f"{text} {' / '.join(choices)}" for text, choices in asked)


def _choice(option: Any) -> str:
    if not isinstance(option, dict):
        return str(option)
    return ": ".join(str(option[key]) for key in ("label", "description") if option.get(key))


def _job_id(value: Any) -> Any:
    return f"job-{value}" if str(value).isdecimal() else value


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float)


_RESHAPERS: dict[str, Callable[[Json, str], str | None]] = {
    "ask_user": _ask_user,
    "bash": _bash,
    "grep": _grep,
    "read": _read,
    "task_status": _task,
    "task_stop": _task,
    "task_wait": _task,
    "todo": _todo,
}
