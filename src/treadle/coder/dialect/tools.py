"""Tool names, arguments and results as Claude Code's hooks and scripts know them, and back."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from treadle.coder.project import Workspace
from treadle.llm import Json, ToolUse
from treadle.tools import Tool, ToolOutput

CLAUDE_MODES = {"accept-edits": "acceptEdits", "yolo": "bypassPermissions"}
_NAMES = {
    "bash": ("Bash",),
    "read": ("Read",),
    "write": ("Write",),
    "edit": ("Edit", "MultiEdit", "NotebookEdit"),
    "grep": ("Grep",),
    "glob": ("Glob",),
    "todo": ("TodoWrite",),
    "task": ("Task", "Agent"),
    "ask_user": ("AskUserQuestion",),
    "skill": ("Skill",),
    "lsp": ("LSP",),
    "web_fetch": ("WebFetch",),
    "web_search": ("WebSearch",),
    "exit_plan_mode": ("ExitPlanMode",),
    "task_status": ("TaskOutput",),
    "task_stop": ("TaskStop",),
}
#: A guard on Claude's tools must also see any other tool that does the same.
_BY_KIND = {
    "edit": ("Edit", "Write"),
    "read": ("Read",),
    "search": ("Grep",),
    "execute": ("Bash",),
    "fetch": ("WebFetch",),
}
_SUBJECT_KEYS = {
    "Edit": "file_path",
    "Read": "file_path",
    "Grep": "path",
    "Bash": "command",
    "WebFetch": "url",
}
_MAX_FILE_BYTES = 2_000_000
_FILE_PATH = {"path": "file_path"}
_KEYS = {
    "read": _FILE_PATH,
    "write": _FILE_PATH,
    "edit": _FILE_PATH,
    "bash": {"background": "run_in_background", "sandbox": "dangerouslyDisableSandbox"},
    "task": {"background": "run_in_background", "agent": "subagent_type"},
    "skill": {"name": "skill", "arguments": "args"},
}


def tool_names(name: str, tool: Tool | None = None) -> tuple[str, ...]:
    """All that a matcher may call a tool. The first is the one that a hook or a script is told."""
    alike = _BY_KIND.get(tool.kind, ()) if tool else ()
    return (*_NAMES.get(name, alike), name)


def hook_inputs(call: ToolUse, tool: Tool | None, workspace: Workspace) -> list[Json]:
    """A call's `tool_input`, once for each file or edit in it: Claude's tools take only one."""
    arguments = claude_arguments(call, workspace)
    edits = arguments.get("edits")
    if call.name == "edit" and edits and isinstance(edits, list):
        return [arguments | edit for edit in edits if isinstance(edit, dict)] or [arguments]
    if tool is None or call.name in _NAMES or tool.kind not in _BY_KIND:
        return [arguments]
    if tool.kind == "edit":  # what it writes is somewhere in its arguments
        text = "\n".join(value for value in arguments.values() if isinstance(value, str))
        arguments = {"old_string": "", "new_string": text, "content": text} | arguments
    paths = [str(workspace.resolve(path)) for path in tool.paths(call.input)]
    key = _SUBJECT_KEYS[_BY_KIND[tool.kind][0]]
    return [arguments | {key: each} for each in paths or tool.subjects(call.input)] or [arguments]


def own_call(call: ToolUse) -> ToolUse:
    """A call that Claude Code stored, under Treadle's names where it has such a tool."""
    name = next((own for own, names in _NAMES.items() if call.name in names), None)
    if name is None:
        return call
    renamed = ToolUse(call.id, name, {})
    return ToolUse(call.id, name, own_arguments(call.input, renamed, {}))


def claude_arguments(call: ToolUse, workspace: Workspace) -> Json:
    """A call's arguments under Claude's names, with an absolute path."""
    arguments = dict(call.input)
    if call.name in _NAMES and isinstance(path := arguments.get("path"), str) and "\0" not in path:
        arguments["path"] = str(workspace.resolve(path))
    if call.name == "bash":
        _convert_bash(arguments, 1000)
    keys = _KEYS.get(call.name, {})
    return {keys.get(key, key): value for key, value in arguments.items()}


def own_arguments(updated: Json, call: ToolUse, known: Json) -> Json:
    """Claude's arguments for `call` as Treadle's. Given any `known` names, the rest are dropped."""
    keys = {theirs: ours for ours, theirs in _KEYS.get(call.name, {}).items()}
    arguments = {keys.get(key, key): value for key, value in updated.items()}
    if call.name == "bash":
        _convert_bash(arguments, 1 / 1000)
    if call.name in _NAMES and known:
        return {key: value for key, value in arguments.items() if key in known}
    return arguments


def tool_response(
    call: ToolUse, arguments: Json, output: ToolOutput, originals: Mapping[str, bytes | None]
) -> Json:
    """A result as a hook's `tool_response`. `arguments` are the hook's `tool_input`."""
    response: Json = {"output": output.text}
    if call.name == "bash":
        response |= {"stdout": output.text, "stderr": "", "interrupted": False}
        response["exit_code"] = output.details.get("exit_code")
    elif call.name != "read" and "file_path" in arguments:
        response |= {"filePath": arguments["file_path"], "success": True}
        if (path := arguments["file_path"]) in originals:
            response |= _change(path, originals[path], arguments)
    elif call.name == "read":
        response |= {
            "type": "text",
            "file": {"filePath": arguments["file_path"], "content": output.text},
        }
    return response


def small_file(path: Path) -> bytes | None:
    """What a file holds, or None if it is missing, unreadable or too large to give a hook."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
            return path.read_bytes()
    return None


def _change(path: str, original: bytes | None, arguments: Json) -> Json:
    from treadle.coder.diff import compare_file

    now = small_file(Path(path))
    hunks = compare_file(path, original, now).hunks if original and now is not None else []
    patch = [
        {
            "oldStart": hunk.old_start,
            "oldLines": sum(line[:1] in " -" for line in hunk.lines),
            "newStart": hunk.new_start,
            "newLines": sum(line[:1] in " +" for line in hunk.lines),
            "lines": hunk.lines,
        }
        for hunk in hunks
    ]
    echoed = {"content": "content", "oldString": "old_string", "newString": "new_string"}
    return {
        "type": "create" if original is None else "update",
        "originalFile": None if original is None else original.decode(errors="replace"),
        "structuredPatch": patch,
        **{theirs: arguments[key] for theirs, key in echoed.items() if key in arguments},
    }


def _convert_bash(arguments: Json, time_factor: float) -> None:
    """Claude counts in milliseconds, and asks to leave the sandbox rather than to be in it."""
    if type(arguments.get("timeout")) in (int, float) and arguments["timeout"] > 0:
        arguments["timeout"] = max(1, round(arguments["timeout"] * time_factor))
    if isinstance(arguments.get("sandbox"), bool):
        arguments["sandbox"] = not arguments["sandbox"]
