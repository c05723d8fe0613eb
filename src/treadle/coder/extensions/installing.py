"""Putting extensions in order, and installing them in a session."""

from collections.abc import Awaitable, Callable, Sequence
from types import ModuleType
from typing import Self

from msgspec import Struct

from treadle.coder.command import Answer, Command
from treadle.coder.config.extensions import extensions_in
from treadle.coder.places import config_dir
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError

BUILT_IN = "built in"


class Extension(Struct, frozen=True, kw_only=True):
    """A loaded extension, with the order that its module declares.

    Extensions are installed one after another, and that is also the order of their prompt text,
    tools, guardrails and turn wrappers. They close in reverse.
    """

    name: str
    install: Callable[[CodingSession], Awaitable[None] | None]
    origin: str = BUILT_IN
    needs: tuple[str, ...] = ()  #: `NEEDS`: these must be there, and come first unless in `before`
    after: tuple[str, ...] = ()  #: `AFTER`: these come first, if they are there
    before: tuple[str, ...] = ()  #: `BEFORE`: these come later, if they are there
    required: bool = False  #: `REQUIRED`: if it is broken, no session opens

    @classmethod
    def of(cls, module: ModuleType, name: str = "", origin: str = BUILT_IN) -> Self:
        """Read a module's declarations. Raises `ConfigError` if it is no extension."""
        if not callable(getattr(module, "install", None)):
            raise ConfigError("it has no `async def install(session)`")
        return cls(
            name=name or module.__name__.rpartition(".")[2],
            install=module.install,
            origin=origin,
            needs=_names(module, "NEEDS"),
            after=_names(module, "AFTER"),
            before=_names(module, "BEFORE"),
            required=origin == BUILT_IN or bool(getattr(module, "REQUIRED", False)),
        )

    def follows(self, other: "Extension") -> bool:
        """Whether `other` must be installed first."""
        needed = other.name in self.needs and other.name not in self.before
        return needed or other.name in self.after or self.name in other.before


def in_order(extensions: Sequence[Extension]) -> list[Extension]:
    """As given, but with each moved up as far as the declarations demand.

    Raises `ConfigError` if they contradict each other.
    """
    placed: dict[str, Extension] = {}

    def place(extension: Extension, waiting: tuple[str, ...]) -> None:
        if extension.name in waiting:
            circle = (*waiting[waiting.index(extension.name) :], extension.name)
            raise ConfigError(f"its order is circular: {' after '.join(circle)}")
        for other in extensions:
            if other.name not in placed and extension.follows(other):
                place(other, (*waiting, extension.name))
        placed.setdefault(extension.name, extension)

    for extension in extensions:
        place(extension, ())
    return list(placed.values())


async def install_extensions(session: CodingSession, features: Sequence[ModuleType]) -> None:
    """Install these built-in features, and the user's and the project's extensions among them."""
    built_in = [Extension.of(module) for module in features]
    settings = session.settings
    personal = extensions_in(config_dir() / "extensions")
    report = ["No extensions were found."]

    async def show(arguments: str) -> Answer:
        return Answer(text="\n".join(report))

    session.add_command(
        Command("extensions", "List the extensions", show, while_busy=True, doctor=True)
    )
    if personal or session.options.extensions or settings.extensions or settings.project_extensions:
        from treadle.coder.extensions.outside import OutsideExtensions

        report = await OutsideExtensions(session, personal).install_among(built_in) or report
    else:
        for extension in in_order(built_in):
            await run_install(extension, session)


async def run_install(extension: Extension, session: CodingSession) -> None:
    """Call an extension's `install`, which may also be a plain function."""
    if isinstance(work := extension.install(session), Awaitable):
        await work


def _names(module: ModuleType, attribute: str) -> tuple[str, ...]:
    value = getattr(module, attribute, ())
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, tuple | list | set) or not all(isinstance(n, str) for n in names):
        raise ConfigError(f"{attribute} must list the names of extensions")
    return tuple(names)
