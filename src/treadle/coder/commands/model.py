"""/model and /effort."""

import asyncio
from typing import get_args

from treadle import llm
from treadle.coder import config
from treadle.coder.command import Answer, Choice
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError, TreadleError

LISTING_SECONDS = 5
EFFORTS: dict[str, llm.Effort | None] = {"auto": None} | {e: e for e in get_args(llm.Effort)}


class ModelCommands:
    """Each method is the command of its name, and takes its arguments."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session

    async def model(self, arguments: str) -> Answer:
        session = self._session
        match arguments.split():
            case []:
                current = session.models.name
                specs = await self._available()
                choices = [Choice(spec, spec, source, spec == current) for spec, source in specs]
                return Answer(text="Model" if choices else "No model was found.", choices=choices)
            case [spec]:
                await session.set_model(spec)
                return Answer(
                    text=f"Model: {session.models.name}{self._when}. Add --save to keep it."
                )
            case [spec, "--save"] | ["--save", spec]:
                await session.set_model(spec)
                config.save_personal({"model": spec})
                return Answer(text=f"Model: {session.models.name}, also for new sessions.")
        raise ConfigError("use /model, or /model PROVIDER/MODEL [--save]")

    async def effort(self, arguments: str) -> Answer:
        session = self._session
        if not arguments:
            choices = [Choice(n, n, current=e == session.effort) for n, e in EFFORTS.items()]
            return Answer(text="Effort", choices=choices)
        if arguments not in EFFORTS:
            raise ConfigError(f"there is no effort {arguments!r}: use {', '.join(EFFORTS)}")
        await session.set_effort(EFFORTS[arguments])
        return Answer(text=f"Effort: {arguments}{self._when}")

    @property
    def _when(self) -> str:
        return ", from the next round" if self._session.busy else ""

    async def _available(self) -> list[tuple[str, str]]:
        """The models in use, then all that each ready provider offers, with where each is from."""
        settings = self._session.settings
        specs = {spec: f"role {role}" for role, spec in settings.roles.items() if "/" in spec}
        if current := self._session.models.name:
            specs = {current: "", **specs}
        specs |= {found.model: found.source for found in await llm.discover(settings.providers)}

        async def offered(provider: str) -> list[str]:
            try:
                async with asyncio.timeout(LISTING_SECONDS):
                    return await llm.list_models(provider, settings.providers)
            except (TreadleError, TimeoutError):
                return []

        providers = dict.fromkeys(spec.partition("/")[0] for spec in specs)
        for listing in await asyncio.gather(*map(offered, providers)):
            specs |= {spec: "" for spec in listing if spec not in specs}
        return list(specs.items())
