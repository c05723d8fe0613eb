"""Telling the model at once that a change broke a file's syntax. Nothing in the file is run."""

import ast
import json
import re
import shutil
import subprocess
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path

MAX_CHARACTERS = 1_000_000
_SOURCE_NAME = "treadle-syntax-check"
#: Files that are named .json, but whose readers allow comments and trailing commas.
_LOOSE_JSON = r"([tj]sconfig.*|\.?devcontainer|\.eslintrc|deno|biome|turbo)\.json"
_TEMPLATE = r"(?<!\$)\{\{|\{%"

#: Takes a file's text. Returns the line of its first fault (0 if unknown) and what the fault is.
Check = Callable[[str], tuple[int, str] | None]

# Parsing warns of things like a stray backslash, which would land on the user's terminal.
warnings.filterwarnings("ignore", module=_SOURCE_NAME)


def new_fault(path: Path, before: str | None, after: str) -> str | None:
    """A warning, if `after` does not parse though `before` did. `before` is None for a new file.

    A file that did not parse before may be a template, or for another version of its language.
    """
    language, check = _language_of(path, after)
    if check is None or len(after) > MAX_CHARACTERS:
        return None
    try:
        fault = check(after)
        if fault is None or (before is not None and check(before)):
            return None
    except (RecursionError, MemoryError, OSError, subprocess.SubprocessError):
        return None  # the parser gave up, which says nothing about the file
    number, problem = fault
    lines = after.split("\n")
    quoted = f"\n{number}|{lines[number - 1][:200]}" if 0 < number <= len(lines) else ""
    where = f" at line {number}" if number else ""
    return f"Syntax error: {path.name} is not valid {language}{where}: {problem}{quoted}"


def _language_of(path: Path, text: str) -> tuple[str, Check | None]:
    suffix = path.suffix.lower()
    first_line = text[:100].partition("\n")[0]
    interpreter = first_line if first_line.startswith("#!") else ""
    if suffix in (".py", ".pyi", ".pyw") or (not suffix and "python3" in interpreter):
        return f"Python {sys.version_info.major}.{sys.version_info.minor}", _python
    if suffix in (".json", ".ipynb"):
        loose = re.fullmatch(_LOOSE_JSON, path.name) or path.parent.name in (".vscode", ".zed")
        return "JSON", _json_with_comments if loose else _json
    if suffix == ".jsonc":
        return "JSON", _json_with_comments
    if suffix == ".toml":
        return "TOML", _toml
    if suffix in (".yaml", ".yml"):
        is_template = "templates" in path.parts and re.search(_TEMPLATE, text)
        return "YAML", None if is_template else _yaml
    if re.search(r"\b(ba|da)?sh\b", interpreter) or (
        suffix in (".sh", ".bash") and not interpreter
    ):
        return "shell", _shell
    return "", None


def _python(text: str) -> tuple[int, str] | None:
    try:
        compile(text, _SOURCE_NAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        return error.lineno or 0, error.msg
    except ValueError as error:
        return 0, str(error)
    return None


def _json(text: str) -> tuple[int, str] | None:
    try:
        json.loads(text or "null", parse_int=str)
    except json.JSONDecodeError as error:
        return error.lineno, error.msg
    return None


def _json_with_comments(text: str) -> tuple[int, str] | None:
    string = r'"(?:[^"\\\n]|\\.)*+"'
    text = re.sub(
        rf"(?s)({string})|//[^\n]*|/\*.*?\*/", lambda m: m[1] or "\n" * m[0].count("\n"), text
    )
    return _json(re.sub(rf"({string})|,(?=\s*[\]}}])", lambda m: m[1] or "", text).rstrip())


def _toml(text: str) -> tuple[int, str] | None:
    try:
        tomllib.loads(text)
    except ValueError as error:
        problem, _, place = str(error).partition(" (at line ")
        return int(place.partition(",")[0] or 0), problem
    return None


def _yaml(text: str) -> tuple[int, str] | None:
    import yaml

    try:
        # No value is made, since tags such as !Ref mean something to the file's own reader.
        for _ in yaml.compose_all(text, yaml.SafeLoader):
            pass
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.line + 1 if error.problem_mark else 0, str(error.problem)
    except yaml.YAMLError as error:
        return 0, str(error).partition("\n")[0]
    return None


def _shell(text: str) -> tuple[int, str] | None:
    # From the system's folders, since PATH may lead into the project.
    bash = shutil.which("bash", path="/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin")
    if bash is None:
        return None
    done = subprocess.run(
        [bash, "--norc", "--noprofile", "-O", "extglob", "-n"],
        input=text.encode(errors="replace"),
        capture_output=True,
        env={},
        timeout=5,
        check=False,
    )
    if done.returncode == 0:
        return None
    complaint = re.search(r"line (\d+): (.*)", done.stderr.decode(errors="replace"))
    return (int(complaint[1]), complaint[2]) if complaint else (0, "bash cannot parse it")
