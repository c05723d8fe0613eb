"""The extensions that do not ship with Treadle: finding them, and surviving a broken one."""

import asyncio
import contextlib
import functools
import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.extensions import name_of
from treadle.coder.extensions.importing import import_extension
from treadle.coder.extensions.installing import BUILT_IN, Extension, in_order, run_install
from treadle.coder.places import config_dir
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError, TreadleError, describe_error

ENTRY_POINT_GROUP = "treadle.extensions"
INSTALL_SECONDS = 20.0
log = logging.getLogger("treadle.coder")


class _Candidate(Struct, frozen=True):
    name: str
    origin: str
    load: Callable[[], ModuleType]
    required: bool


class OutsideExtensions:
    """Installs them in one session. A broken one is named and leaves nothing behind."""

    def __init__(self, session: CodingSession, personal: dict[str, Path]) -> None:
        self._session = session
        self._personal = personal
        self._entries = session.settings.extensions
        self._report: list[str] = []

    async def install_among(self, built_in: Sequence[Extension]) -> list[str]:
        """Install the built-in extensions and these. Returns a line for each, for a person."""
        # By default they come just before skills, so that no skill takes a command's name.
        names = [extension.name for extension in built_in]
        cut = names.index("skills") if "skills" in names else len(names)
        loaded: list[Extension] = []
        for candidate in self._candidates():
            with self._or_skip(candidate):
                if candidate.name in names:
                    raise ConfigError("a built-in feature has this name")
                extension = Extension.of(candidate.load(), candidate.name, candidate.origin)
                in_order([*built_in, *loaded, extension])
                loaded.append(replace(extension, required=extension.required or candidate.required))
        ordered = in_order([*built_in[:cut], *loaded, *built_in[cut:]])
        present = {extension.name for extension in ordered}
        for extension in ordered:
            if extension.origin == BUILT_IN:
                await run_install(extension, self._session)
                continue
            with self._or_skip(extension):
                await self._install(
                    extension, present - set(self._session.parts.skipped_extensions)
                )
        return self._report

    async def _install(self, extension: Extension, present: set[str]) -> None:
        if missing := [name for name in extension.needs if name not in present]:
            raise ConfigError(f"it needs {', '.join(missing)}, which is not installed")
        with self._session.undone_on_failure():
            try:
                async with asyncio.timeout(INSTALL_SECONDS) as deadline:
                    await run_install(extension, self._session)
            except TimeoutError:
                if not deadline.expired():
                    raise
                raise ConfigError(f"its install did not end in {INSTALL_SECONDS:g} s") from None
        self._report.append(f"{extension.name} ({extension.origin})")

    @contextlib.contextmanager
    def _or_skip(self, extension: _Candidate | Extension) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            log.debug("The extension %s failed", extension.name, exc_info=True)
            about = f"{extension.name} ({extension.origin}): {_explain(error, extension.origin)}"
            if extension.required:
                raise ConfigError(f"cannot go on without the required extension {about}") from error
            self._session.parts.skipped_extensions.append(extension.name)
            self._report.append(problem := f"Skipped the extension {about}")
            self._session.warn(problem)

    def _candidates(self) -> list[_Candidate]:
        """One for each name. A flag's replaces a personal one, and that replaces the project's."""
        session = self._session
        found: dict[str, _Candidate] = {}

        def add(name: str, path: Path, pins: dict[str, str] | None, key: str) -> None:
            if name in found:
                self._report.append(news := f"{path} is used in place of {found[name].origin}.")
                session.warn(news)
            load = functools.partial(import_extension, name, path, pins)
            required = self._entries.get(key, {}).get("required") or _says_required(path)
            found[name] = _Candidate(name, str(path), load, required)

        for name, declared in session.settings.project_extensions.items():
            if declared and self._enabled(name):
                add(name, Path(declared.origin), declared.pins, name)
        for name, path in self._personal.items():
            if self._enabled(name):
                add(name, path, None, name)
        for key in filter(_is_path, self._entries):
            if self._enabled(key):
                path = config_dir() / os.path.expanduser(key)
                add(name_of(path), path, None, key)
        for written in dict.fromkeys(session.options.extensions):
            path = Path(os.path.abspath(session.project.cwd / os.path.expanduser(written)))
            if not path.exists():
                raise ConfigError(f"--extension: {written} does not exist")
            add(name_of(path), path, None, name_of(path))
        return [*found.values(), *self._named_elsewhere(set(found))]

    def _named_elsewhere(self, found: set[str]) -> Iterator[_Candidate]:
        """Those that are known only by name: untrusted ones, and entry points."""
        own = self._session.settings.project_extensions
        for name in dict.fromkeys([*own, *self._entries]):
            if name in found or _is_path(name):
                continue
            required = self._entries.get(name, {}).get("required", False)
            if not self._enabled(name):
                self._session.parts.skipped_extensions.append(name)
                self._report.append(f"{name}: turned off in the settings")
            elif name not in own:
                yield _Candidate(name, "named in the settings", _entry_point(name), required)
            elif required:
                raise ConfigError(f"the required extension {name} is not trusted: `treadle trust`")
            else:  # the settings have warned of it
                self._session.parts.skipped_extensions.append(name)
                self._report.append(f"{name}: waits for `treadle trust`")

    def _enabled(self, name: str) -> bool:
        return bool(self._entries.get(name, {}).get("enabled", True))


def _is_path(key: str) -> bool:
    return "/" in key or key.endswith(".py")


def _entry_point(name: str) -> Callable[[], ModuleType]:
    def load() -> ModuleType:
        import importlib.metadata

        points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
        if name not in points.names:
            known = ", ".join(sorted(points.names)) or "none"
            raise ConfigError(
                f"no file and no installed package has it (the packages offer: {known})"
            )
        return importlib.import_module(points[name].module)

    return load


def _says_required(path: Path) -> bool:
    """Read from its text, since a file that will not even import cannot say so by running."""
    main = path / "__init__.py" if path.is_dir() else path
    try:
        source = main.read_bytes() if main.is_file() else b""
    except OSError:
        return False
    return re.search(rb"(?m)^(\xef\xbb\xbf)?REQUIRED\b[^=\n]*=\s*True\b", source) is not None


def _explain(error: BaseException, origin: str) -> str:
    """What went wrong, and on which of the extension's own lines."""
    text = describe_error(error)
    if isinstance(error, TreadleError | SyntaxError):  # these name their place themselves
        return text
    own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(origin)]
    return f"{text} ({os.path.basename(own[-1].filename)}, line {own[-1].lineno})" if own else text
