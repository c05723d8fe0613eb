"""One running language server, and its picture of the project's files."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from treadle.coder.files import list_files
from treadle.coder.lsp import source
from treadle.coder.lsp.catalog import Spec
from treadle.coder.lsp.connection import Connection, ServerError
from treadle.coder.lsp.problems import Problem, from_tsserver, problems_in
from treadle.coder.lsp.watch import Watch
from treadle.llm import Json

START_SECONDS = 60
MAX_OPEN_FILES = 40
_SETTLE_SECONDS = 0.3  # a report with no version may be the first of several
_TSSERVER = "typescript.tsserverRequest"
_CAPABILITIES = {
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
    },
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
}

#: Gives the command line and the environment.
Launch = Callable[[], Awaitable[tuple[list[str], dict[str, str]]]]


class _OpenFile(Struct):
    text: str
    version: int
    stamp: source.Stamp = None  # of the file on disk, if `text` is from there
    reported: list[Json] | None = None  # what the server pushed for this version
    is_final: bool = False


class Server:
    """It starts as it is made. Use it inside `async with server.ready()`."""

    def __init__(self, spec: Spec, root: Path, launch: Launch) -> None:
        self.spec = spec
        self.root = root
        self.watch = Watch(spec, root)
        self.has_reported = False  # until then it may be loading the project
        self.missed_waits = 0  # in a row
        self._connection: Connection | None = None
        self._failure = ""
        self._offers: Json = {}
        self._wants_watching = False
        self._files: dict[Path, _OpenFile] = {}
        self._versions = itertools.count(1)
        self._last_change = 0  # the version at which any file last changed
        self._report_arrived = asyncio.Event()
        self._lock = asyncio.Lock()
        self._starting = asyncio.create_task(self._start(launch))

    @property
    def failure(self) -> str:
        """Why it has ended, or nothing while it runs."""
        return self._failure or (self._connection.failure if self._connection else "")

    @property
    def state(self) -> str:
        """`starting`, `running`, or why it has ended."""
        return self.failure or ("running" if self._starting.done() else "starting")

    @property
    def answers_on_request(self) -> bool:
        """Whether diagnostics can be asked for. Otherwise they come when the server likes."""
        return "diagnosticProvider" in self._offers or self._speaks_tsserver

    @contextlib.asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        """Sole use of the server, once it has started and knows the files as they now are."""
        await asyncio.wait([self._starting])
        async with self._lock:
            if self.failure:
                raise ServerError(f"{self.spec.name} {self.failure}")
            await self._catch_up()
            try:
                yield
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                raise ServerError(f"{self.spec.name} gave a malformed answer") from error

    async def request(self, method: str, params: Json) -> Any:
        """The server's answer. Raises `ServerError`."""
        assert self._connection
        return await self._connection.request(method, params)

    def show(self, path: Path, text: str | None = None) -> str:
        """Give the server a file as it is on disk, or else with `text`. Returns what it got."""
        stamp = None
        if text is None:
            stamp = source.stamp(path)
            text = source.load(path)
        if text is None:
            raise ServerError(f"{path.name} is not a text file of up to 2 MiB.")
        known = self._files.pop(path, None)
        if known and known.text == text:
            self._files[path] = known
        else:
            self._send_text(path, text, is_open=known is not None)
        self._files[path].stamp = stamp
        if known and known.text != text:
            self._last_change = self._files[path].version
            if stamp:
                self._notify("textDocument/didSave", {"textDocument": {"uri": path.as_uri()}})
        if len(self._files) > MAX_OPEN_FILES:
            self._close(next(iter(self._files)))
        return text

    async def open_any_file(self) -> None:
        """Some servers load no project until one of its files is open."""
        if not self._files:
            endings = tuple(self.spec.extensions)
            names = (name for name in await list_files(self.root) if name.endswith(endings))
            if name := min(names, key=lambda name: not name.startswith("src/"), default=None):
                self.show(self.root / name)

    async def problems(self, path: Path, text: str | None = None) -> list[Problem]:
        """The errors and warnings in a file, as it is on disk or else with `text`."""
        text = self.show(path, text)
        if "diagnosticProvider" in self._offers:
            document = {"textDocument": {"uri": path.as_uri()}}
            found = (await self.request("textDocument/diagnostic", document))["items"]
        elif self._speaks_tsserver:
            found = await self._ask_tsserver(path)
        else:
            found = await self._await_report(path)
        self.has_reported = True
        return problems_in(text, found)

    async def aclose(self) -> None:
        """Stop the server."""
        self._failure = self.failure or "was stopped"
        if self._connection:
            await self._connection.aclose()
        await asyncio.wait([self._starting])

    async def _start(self, launch: Launch) -> None:
        params = {
            "processId": None,  # in a sandbox, it could not see ours and would take us for gone
            "clientInfo": {"name": "treadle"},
            "rootUri": self.root.as_uri(),
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self.spec.options,
        }
        try:
            async with asyncio.timeout(START_SECONDS):
                argv, environment = await launch()
                await self.watch.changes()
                if not self._failure:
                    opening = (self.spec.name, argv, self.root, environment, self._handle)
                    self._connection = await Connection.open(*opening)
                if not self._failure:
                    self._offers = dict((await self.request("initialize", params))["capabilities"])
                    self._notify("initialized", {})
        except TimeoutError:
            self._failure = f"did not start in {START_SECONDS} s"
        except Exception as error:
            self._failure = self.failure or f"could not start: {error}"
        if self._failure and self._connection:
            await self._connection.aclose()

    async def _catch_up(self) -> None:
        for path, known in list(self._files.items()):
            if known.stamp is None or known.stamp != source.stamp(path):
                try:
                    self.show(path)
                except ServerError:
                    self._close(path)
        if self._wants_watching or not self.answers_on_request:
            self._announce(await self.watch.changes())

    def _announce(self, events: list[tuple[Path, int]]) -> None:
        if any(path not in self._files for path, _ in events):
            self._last_change = next(self._versions)
        if events:
            changes = [{"uri": path.as_uri(), "type": kind} for path, kind in events]
            self._notify("workspace/didChangeWatchedFiles", {"changes": changes})

    def _send_text(self, path: Path, text: str, *, is_open: bool) -> None:
        self._files[path] = _OpenFile(text, version := next(self._versions))
        document = {"uri": path.as_uri(), "version": version}
        if is_open:
            change = {"textDocument": document, "contentChanges": [{"text": text}]}
            # clangd's flag for a report even if the text is the same.
            self._notify("textDocument/didChange", change | {"forceRebuild": True})
        else:
            content = {"languageId": source.language_of(path), "text": text}
            self._notify("textDocument/didOpen", {"textDocument": document | content})

    def _close(self, path: Path) -> None:
        del self._files[path]
        self._notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})

    def _notify(self, method: str, params: Json) -> None:
        assert self._connection
        self._connection.notify(method, params)

    @property
    def _speaks_tsserver(self) -> bool:
        return _TSSERVER in (self._offers.get("executeCommandProvider") or {}).get("commands", ())

    async def _ask_tsserver(self, path: Path) -> list[Json]:
        """Its pushed reports come in parts, with no version, and not at all if nothing changed."""
        found: list[Json] = []
        for kind in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
            command = {"command": _TSSERVER, "arguments": [kind, {"file": path.as_uri()}]}
            found += (await self.request("workspace/executeCommand", command))["body"]
        return [from_tsserver(item) for item in found]

    async def _await_report(self, path: Path) -> list[Json]:
        assert self._connection
        if (known := self._files[path]).version < self._last_change:  # an import may have changed
            self._send_text(path, known.text, is_open=True)
            self._files[path].stamp = known.stamp
            known = self._files[path]
        while not known.is_final:
            self._report_arrived.clear()
            try:
                await asyncio.wait_for(self._report_arrived.wait(), _SETTLE_SECONDS)
            except TimeoutError:
                if self.failure:
                    raise ServerError(f"{self.spec.name} {self.failure}") from None
                known.is_final = known.reported is not None
        return known.reported or []

    @property
    def _folders(self) -> list[Json]:
        return [{"uri": self.root.as_uri(), "name": self.root.name}]

    def _handle(self, method: str, params: Any) -> Any:
        match method:
            case "textDocument/publishDiagnostics":
                known = self._files.get(source.path_of(params["uri"]) or Path())
                if known and params.get("version") in (None, known.version):
                    known.reported = params["diagnostics"]
                    known.is_final |= params.get("version") is not None
                    self._report_arrived.set()
            case "client/registerCapability":
                wanted = [entry["method"] for entry in params["registrations"]]
                self._wants_watching |= "workspace/didChangeWatchedFiles" in wanted
            case "workspace/configuration":
                return [None] * len(params["items"])
            case "workspace/workspaceFolders":
                return self._folders
            case "workspace/applyEdit":
                return {"applied": False, "failureReason": "only the agent's tools change files"}
            case "client/unregisterCapability" | "window/workDoneProgress/create":
                pass
            case _:
                raise KeyError(method)
        return None
