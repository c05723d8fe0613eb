"""Choosing a model, on the first run and for /connect."""

import os
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from treadle import llm
from treadle.browser import open_browser
from treadle.coder import Choice, setup
from treadle.coder.config import Settings
from treadle.coder.setup import Connection
from treadle.errors import TreadleError
from treadle.llm import PRESETS, WireType, chatgpt_login
from treadle.tui import messages
from treadle.tui.dialogs import Picker, Question, Waiting, paragraph
from treadle.tui.display import Display

T = TypeVar("T")

MAX_FOUND = 4  # offered on the first screen
SUGGESTED_DOWNLOAD = "qwen3:8b"
_PROTOCOLS: dict[WireType, tuple[str, str]] = {
    "chat": ("Chat Completions", "vLLM, llama.cpp, LM Studio, most gateways"),
    "responses": ("Responses", "OpenAI's newer protocol"),
    "anthropic": ("Messages", "Anthropic's protocol"),
    "gemini": ("Gemini", "Google's protocol"),
    "ollama": ("Ollama", "on another machine"),
}


class _BackedOutError(Exception):
    """The person pressed Esc in a step, which returns to the first screen."""


class Wizard:
    """Sets up a model, by a few dialogs."""

    def __init__(self, display: Display, settings: Settings) -> None:
        self._display = display
        self._settings = settings

    async def run(self) -> str | None:
        """The model that was tested and saved, or None if the person skips this."""
        looking = Waiting("Looking for keys and local servers")
        found = await looking.during(llm.discover(self._settings.providers), self._display) or []
        while way := await self._display.ask(self._first_screen(found)):
            try:
                connection = await self._follow(way, found)
                testing = f"Testing {connection.model}"
                await self._wait(testing, setup.check(connection, self._settings))
                path = setup.save(connection, self._settings)
            except _BackedOutError:
                continue
            except TreadleError as error:
                self._display.print(messages.notice(str(error), "error", self._display.width))
                continue
            width = self._display.width
            saved = paragraph(f"Saved in {messages.short_path(path)}", "muted")(width)
            connected = messages.notice(f"Connected to {connection.model}", "success", width)
            self._display.print(connected + saved)
            return connection.model
        return None

    def _first_screen(self, found: Sequence[llm.Found]) -> Picker:
        choices = [Choice(each.model, each.model, each.source) for each in found[:MAX_FOUND]]
        if rest := found[MAX_FOUND:]:
            choices.append(Choice("found", f"{len(rest)} more that were found"))
        choices += [
            Choice("key", "Enter an API key", "Anthropic, OpenAI, Gemini and others"),
            Choice("chatgpt", "Sign in with ChatGPT", "uses your plan"),
            Choice("pull", "Download a local model", "with Ollama"),
            Choice("server", "Use another server", "by its address"),
        ]
        lead = "Some are ready to use." if found else "No key or local server was found."
        body = paragraph(f"Treadle works with hosted and local models. {lead}")
        return Picker(self._display, "Choose a model", choices, body, back="skip")

    async def _follow(self, way: str, found: Sequence[llm.Found]) -> Connection:
        steps = {
            "key": self._take_key,
            "chatgpt": self._sign_in,
            "pull": self._download,
            "server": self._take_address,
        }
        if way == "found":
            way = await self._pick("Model", [Choice(f.model, f.model, f.source) for f in found])
        return await steps[way]() if way in steps else Connection.to(way)

    async def _take_key(self) -> Connection:
        choices = [Choice(name, name, variable) for name, variable in setup.KEYED_PROVIDERS.items()]
        provider = await self._pick("Which provider?", choices)
        advice = (
            "It is saved in your personal settings, which only you can read. To keep it out of "
            f"any file, set {setup.KEYED_PROVIDERS[provider]} instead."
        )
        key = await self._type(f"API key for {provider}", advice, secret=True)
        return await self._choose_model(setup.with_key(provider, key))

    async def _take_address(self) -> Connection:
        choices = [Choice(wire, *words) for wire, words in _PROTOCOLS.items()]
        chosen = await self._pick("Which protocol does it speak?", choices)
        wire = next(wire for wire in _PROTOCOLS if wire == chosen)
        example = "http://127.0.0.1:8080" + "/v1" * (wire in ("chat", "responses"))
        url = await self._type("Its address", f"Such as {example}")
        key = await self._type("Its API key", "Leave it empty for none.", secret=True, needed=False)
        return await self._choose_model(setup.own_server(wire, url, key, self._settings))

    async def _choose_model(self, connection: Connection) -> Connection:
        try:
            listing = setup.offered_models(connection, self._settings)
            models = await self._wait("Asking for its models", listing)
        except llm.ProviderError as error:
            if error.status not in (404, 405):  # a server need not list its models
                raise
            models = []
        if models[1:]:
            choices = [Choice(model, model, current=model == connection.model) for model in models]
            return replace(connection, model=await self._pick("Model", choices))
        if model := next(iter(models), connection.model):
            return replace(connection, model=model)
        name = await self._type("The model's name", "The server lists none.")
        return replace(connection, model=f"{connection.provider}/{name}")

    async def _sign_in(self) -> Connection:
        def show(url: str) -> None:
            text = f"If no browser opens, go to: {url}"
            self._display.print(messages.notice(text, "info", self._display.width))
            open_browser(url)

        async def pasted() -> str:
            return await self._type("Where did the browser end up?", chatgpt_login.PASTE_ADVICE)

        config = self._settings.providers.get("chatgpt")
        if os.environ.get("SSH_CONNECTION"):
            await chatgpt_login.login(show, config, pasted=pasted)
        else:
            await self._wait("Waiting for you to sign in", chatgpt_login.login(show, config))
        return Connection.to(f"chatgpt/{PRESETS['chatgpt'].default_model}")

    async def _download(self) -> Connection:
        advice = "Ollama must be running. Choose a model that can call tools."
        name = await self._type("Which model?", advice, text=SUGGESTED_DOWNLOAD)
        model = f"ollama/{name.removeprefix('ollama/')}"
        waiting = Waiting(f"Downloading {name}")

        async def pull() -> None:
            async for step in llm.pull(model, self._settings.providers):
                if step.total:
                    size = f"{step.completed / 1e9:.1f} of {step.total / 1e9:.1f} GB"
                    waiting.progress = step.completed / step.total, size

        await self._wait(waiting, pull())
        return Connection.to(model)

    async def _pick(self, title: str, choices: Sequence[Choice]) -> str:
        chosen = await self._display.ask(Picker(self._display, title, choices, back="back"))
        if chosen is None:
            raise _BackedOutError
        return chosen

    async def _type(
        self, title: str, advice: str, *, text: str = "", secret: bool = False, needed: bool = True
    ) -> str:
        while True:
            body = paragraph(advice, "muted")
            question = Question(self._display, title, body, text=text, secret=secret)
            if (typed := await self._display.ask(question)) is None:
                raise _BackedOutError
            if typed.strip() or not needed:
                return typed.strip()

    async def _wait(self, what: str | Waiting, work: Coroutine[Any, Any, T]) -> T:
        async def boxed() -> tuple[T]:
            return (await work,)

        waiting = Waiting(what) if isinstance(what, str) else what
        if (result := await waiting.during(boxed(), self._display)) is None:
            raise _BackedOutError
        return result[0]
