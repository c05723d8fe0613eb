"""The language servers that Treadle knows, and which of them are installed."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.sections.lsp import LspServerSettings, LspSettings
from treadle.programs import program_in


class Spec(Struct, frozen=True):
    """A language server: how to start it, and which files it takes."""

    name: str
    command: list[str]
    extensions: list[str]
    root_markers: list[str]
    runs_project_code: bool = True  # through build scripts, plug-ins or the project's toolchain
    packages: str = ""  # a glob for installed packages, which ignore files hide
    options: dict[str, Any] = {}
    program: str = ""  # where it was found
    unusable: str = ""  # why not


_PYTHON_MARKERS = [
    "pyproject.toml",
    "setup.py",
    "requirements.txt",
    "ty.toml",
    "pyrightconfig.json",
]
_SITE_PACKAGES = "*venv/lib/*/site-packages/*"
#: Of two that take a file, the first that can run gets it.
_BUILT_IN = (
    Spec(
        "ty",
        ["ty", "server"],
        [".py", ".pyi"],
        _PYTHON_MARKERS,
        runs_project_code=False,
        packages=_SITE_PACKAGES,
        options={"untrustedWorkspace": True},  # it then starts no other program
    ),
    Spec(
        "pyright",
        ["pyright-langserver", "--stdio"],
        [".py", ".pyi"],
        _PYTHON_MARKERS,
        packages=_SITE_PACKAGES,
    ),
    Spec(
        "typescript",
        ["typescript-language-server", "--stdio"],
        [".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs"],
        ["tsconfig.json", "jsconfig.json", "package.json"],
        # Its second, quicker process would answer from one file while the project loads.
        options={
            "disableAutomaticTypingAcquisition": True,
            "tsserver": {"useSyntaxServer": "never"},
        },
    ),
    Spec("gopls", ["gopls"], [".go"], ["go.work", "go.mod"]),
    Spec("rust-analyzer", ["rust-analyzer"], [".rs"], ["Cargo.toml"]),
    Spec(
        "clangd",
        ["clangd", "--log=error"],
        [".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"],
        ["compile_commands.json", "compile_flags.txt", "CMakeLists.txt"],
        runs_project_code=False,
    ),
)


def find_servers(settings: LspSettings, root: Path) -> list[Spec]:
    """Every known server, the user's own first, each with its program or why it is unusable."""
    built_in = {spec.name: spec for spec in _BUILT_IN}
    if not settings.servers.get("typescript", LspServerSettings()).command:
        built_in["typescript"] = _for_installed_typescript(built_in["typescript"], root)
    own = {name: Spec(name, [], [], []) for name in settings.servers if name not in built_in}
    return [
        _locate(spec, settings.servers.get(name, LspServerSettings()), root)
        for name, spec in (own | built_in).items()
    ]


def _for_installed_typescript(spec: Spec, root: Path) -> Spec:
    """TypeScript 7 is its own server, and lacks the tsserver that the usual one drives.

    The project's TypeScript decides, whether it is at the root or one folder down.
    """
    packages = [root / "node_modules/typescript", *sorted(root.glob("*/node_modules/typescript"))]
    if on_path := program_in("tsc", os.get_exec_path()):
        packages.append(Path(on_path).resolve().parent.parent)
    for package in packages:
        with suppress(OSError):
            found = re.search(rb'"version":\s*"(\d+)', (package / "package.json").read_bytes())
            if found and int(found[1]) >= 7:
                command = [str(package / "bin/tsc"), "--lsp", "--stdio"]
                return replace(spec, command=command, options={})
            break
    return spec


def _locate(spec: Spec, given: LspServerSettings, root: Path) -> Spec:
    spec = replace(
        spec,
        command=given.command or spec.command,
        extensions=[f".{e.lstrip('*.').lower()}" for e in given.extensions] or spec.extensions,
        root_markers=given.root_markers or spec.root_markers,
        options=spec.options | given.initialization_options,
    )
    if given.disabled:
        return replace(spec, unusable="disabled in the settings")
    if not spec.command or not spec.extensions:
        return replace(spec, unusable=f"lsp.servers.{spec.name} needs a command and extensions")
    name = os.path.expanduser(spec.command[0])
    folders = [str(root)] if "/" in name else filter(os.path.isabs, os.get_exec_path())
    if (program := program_in(name, folders)) is None:
        where = "a program" if "/" in name else "on PATH"
        return replace(spec, unusable=f"{name} is not {where}")
    forms = (os.path.realpath(program), os.path.realpath(os.path.dirname(program)))
    in_project = any(Path(form).is_relative_to(root) for form in forms)
    altered = bool(given.command or given.initialization_options)
    risky = spec.runs_project_code or in_project or altered
    return replace(spec, program=program, runs_project_code=risky)
