"""A coding session: a conversation, its turns, and an event stream that outlives them."""

import asyncio
import functools
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from treadle.coder.audience import Audience
from treadle.coder.command import Answer, Command, split_command
from treadle.coder.config import Mode, load_settings
from treadle.coder.habits import Habits
from treadle.coder.models import SessionModels
from treadle.coder.options import Options
from treadle.coder.parts import Parts
from treadle.coder.project import Project, Workspace
from treadle.coder.tasks import Tasks
from treadle.coder.turn import Proceed, Turn, TurnWrapper
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.llm import Block, Conversation, Effort, Event, Notice, Provider, Text, Usage, new_id
from treadle.review import Reviewer
from treadle.runner import CancelHandle, Inbox, Prompt, Result, Runner, RunOptions, Steering
from treadle.runner.events import Done, RunStart, UsageReport
from treadle.runner.run import blocks_of, cause_of, require_price
from treadle.tools import Budget, Limits, Registry, RunContext, Tool, ToolLike, tool

T = TypeVar("T")


class SessionBusyError(TreadleError):
    """What was asked for cannot be done while a turn is running."""


class SessionChanged(Event, tag="session_changed"):
    """Its model, mode or conversation changed outside the loop."""

    model: str | None
    mode: Mode
    effort: Effort | None


class FooterChanged(Event, tag="footer_changed"):
    """An extension changed its item in the footer. `items` has them all, by name."""

    fleeting: ClassVar[bool] = True
    items: dict[str, str]


class CodingSession:
    """Make one with `open_session`. Front ends subscribe to its events and answer its reviews."""

    def __init__(self, project: Project, options: Options, reviewer: Reviewer | None) -> None:
        self.project = project
        overrides = options.overrides
        settings = load_settings(project.cwd, overrides) if overrides else project.settings
        self.settings = settings
        self.options = options
        self.reviewer = reviewer
        self.workspace = Workspace(project.root, project.cwd)
        self.conversation = (options.conversation or Conversation()).copy()
        self.id = self.conversation.id
        self.models = SessionModels(settings)
        self.mode: Mode = options.mode or settings.mode
        self.effort = options.effort or settings.effort
        self.limits = Limits(
            rounds=options.max_rounds or settings.limits.rounds,
            cost=options.max_cost or settings.limits.cost,
            tokens=options.max_tokens or settings.limits.tokens,
            seconds=options.timeout or settings.limits.seconds,
        )
        self.usage = Usage()  # of the whole session, with its children
        self.parts = Parts()
        self.commands: dict[str, Command] = {}
        self.footer: dict[str, str] = {}  # what extensions show under the input box, by name
        self.tasks = Tasks()
        self.steering = Steering()
        self.exit_stack = AsyncExitStack()
        self.turn: Turn | None = None  # the one that is running
        self._services: dict[type, Any] = {}
        self._audience = Audience()
        self._audience.held += [Notice(text, "warning") for text in settings.warnings]
        self._idle = asyncio.Event()
        self._idle.set()
        self._woken: asyncio.Task[None] | None = None
        self._closed = False

    # What extensions do

    def provide(self, service: T) -> T:
        """Offer a service to other extensions, which `get` it by its class. Returns it."""
        self._services[type(service)] = service
        return service

    def get(self, kind: type[T]) -> T:
        """A feature's service, such as `Shell` or `Undo`."""
        service: T = self._services[kind]
        return service

    def add_tool(self, item: ToolLike) -> None:
        """Offer the model a tool, a plain function or a source of tools.

        Raises `ConfigError` if a tool of that name exists already.
        """
        if not isinstance(item, Tool) and callable(item):
            item = tool(item)
        if isinstance(item, Tool) and self.parts.find_tool(item.name):
            raise ConfigError(f"there is a tool named {item.name!r} already")
        self.parts.tools.append(item)

    def add_command(self, command: Command) -> None:
        """Offer a slash command in every front end.

        The first command of a name stands, so nothing can replace a built-in one.
        """
        if self.commands.setdefault(command.name, command) is not command:
            self.warn(f"There is a command /{command.name} already, so a second one is left out.")

    def add_provider(self, name: str, connect: Callable[[str], Provider]) -> None:
        """Serve the models `NAME/MODEL`. `connect` is given `MODEL`, once for each that is used."""
        self.models.add_provider(name, connect)

    def set_footer(self, name: str, text: str) -> None:
        """Show a few words under the input box, or with empty `text` stop showing them."""
        if self.footer.get(name, "") != text:
            self.footer = {key: item for key, item in (self.footer | {name: text}).items() if item}
            self.publish(FooterChanged(self.footer))

    def extension_settings(self, name: str, kind: type[T]) -> T:
        """The settings under `extensions.NAME`, as a dataclass or a msgspec `Struct`.

        Raises `ConfigError` for a value of the wrong type, and warns of an unknown key.
        """
        from treadle.coder.config.extension_settings import typed_settings

        return typed_settings(self.settings, name, kind, self.warn)

    def opening(self) -> AbstractContextManager[None]:
        """Extensions are installed within this. Those that subscribe show the person nothing."""
        return self._audience.opening()

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """If the block raises, take back all that it added to the session."""
        kept = (
            self.reviewer,
            self.models.copy(),
            self.commands.copy(),
            self.footer.copy(),
            self._services.copy(),
        )
        listeners = self._audience.listeners
        try:
            with self.parts.undone_on_failure():
                yield
        except BaseException:
            self.reviewer, self.models, self.commands, self.footer, self._services = kept
            self._audience.listeners = listeners
            raise

    def note(self, text: str) -> None:
        """Tell the model something with the next message."""
        self.conversation.notes.append(text)

    def warn(self, text: str) -> None:
        """Tell the person: now, or if nobody can be told yet, as the next turn starts."""
        if self._audience.is_watching and (self.busy or self.options.interactive):
            self.publish(Notice(text, "warning"))
        else:
            self._audience.held.append(Notice(text, "warning"))

    def take_notices(self) -> list[Notice]:
        """The warnings that nobody has been shown yet. Each is given out once."""
        notices = self._audience.held
        self._audience.held = []
        return notices

    def wake(self) -> None:
        """Something has arrived for the model: start a turn for it once the session is idle."""
        if self.options.interactive and not self._closed and self._woken is None:
            self._woken = asyncio.create_task(self._run_when_idle())

    # Events

    def subscribe(self, listener: Callable[[Event], object]) -> Callable[[], None]:
        """Call `listener` with every event from now on. Returns a function that unsubscribes it.

        It must not block, and an async one runs as a task. What it raises is logged, and the turn
        goes on. To hold a turn up until something is stored, add a sink instead.
        """
        return self._audience.subscribe(listener)

    def publish(self, event: Event) -> None:
        """Show an event, without storing it."""
        self._audience.publish(event)

    async def emit(self, event: Event, conversation: Conversation | None = None) -> None:
        """Store an event, then show it. The session is its own runs' sink."""
        if conversation is not None:
            self.conversation = conversation
        if isinstance(event, UsageReport):
            self.usage += event.usage
        for sink in self.parts.sinks:
            await sink.emit(event, self.conversation)
        # A turn may hold several runs, but has one beginning and one end.
        if event.agent or not isinstance(event, (RunStart, Done)):
            self.publish(event)

    async def save(self) -> None:
        """Store and announce a change that was made outside the loop."""
        await self.emit(SessionChanged(self.models.name, self.mode, self.effort))

    # What front ends do

    @property
    def busy(self) -> bool:
        """Whether a turn is running."""
        return self.turn is not None

    def require_idle(self) -> None:
        """Raise `SessionBusyError` if a turn is running."""
        if self.busy:
            raise SessionBusyError("a turn is running: wait for it, or cancel it")

    async def interpret(
        self, text: str, *, piped: str = "", attached: Collection[str] = ()
    ) -> Answer:
        """Make sense of what a person typed. Every front end's input comes through here.

        A slash command is run, and its answer returned. Anything else becomes the answer's `turn`,
        with the files that it mentions as `@path`. Show the answer, then pass its turn, if it has
        one, to `run`, or the turn's blocks to `steer`.

        Args:
            piped: Text to add to the turn as it is. Nothing in it is a command or a mention.
            attached: The paths that the front end attaches by itself.
        """
        if command := self.command_in(text):
            answer = await self._run_command(*command, attached)
        else:
            turn = Turn([Text(text)] if text.strip() else [])
            answer = await self._with_mentions(Answer(turn=turn), text, attached)
        if not piped.strip():
            return answer
        if answer.turn is None:
            self.warn("The piped input was not used: that command sends nothing to the model.")
            return answer
        return replace(answer, turn=answer.turn.with_piped(piped))

    async def prompt(
        self, prompt: Prompt, *, until: str | None = None, attempts: int | None = None
    ) -> Result[Any]:
        """Run a turn on a prompt, taken literally. `interpret` is for what a person types.

        Args:
            until: A command that must pass before the turn counts as completed.
            attempts: The most times to try for that.
        """
        return await self.run(Turn(blocks_of(prompt), until, attempts))

    async def run(self, turn: Turn) -> Result[Any]:
        """Run a turn. Raises only if the session is busy, is closed or has no model."""
        proceed: Proceed = self._run_model
        for wrapper in reversed(self.parts.wrappers):
            proceed = functools.partial(_wrap, wrapper, proceed)
        return await self.perform(turn, proceed)

    async def compact(self, focus: str = "") -> Result[Any]:
        """Summarise the history now, as a turn. `focus` says what the summary must keep."""

        async def proceed(turn: Turn) -> Result[Any]:
            return await self._runner().compact(focus, **self._run_options(turn))

        return await self.perform(Turn([]), proceed)

    async def clear(self) -> None:
        """Start a new, empty context."""
        self.require_idle()
        await self.empty_context()

    async def empty_context(self) -> None:
        """As `clear`, for a turn wrapper to call between two runs."""
        self.conversation = conversation = self.conversation.copy()
        conversation.new_context([])
        conversation.state = {}
        conversation.notes = []
        for callback in self.parts.on_clear:
            await callback()
        await self.save()

    def find_command(self, name: str) -> Command | None:
        """One of `commands`, or one that cannot be listed yet, such as an MCP server's prompt."""
        unlisted = (find(name) for find in self.parts.command_finders)
        return self.commands.get(name) or next(filter(None, unlisted), None)

    def command_in(self, line: str) -> tuple[str, str] | None:
        """Its name and arguments, if the line is a command. `/tmp is full` is a prompt."""
        typed = split_command(line)
        is_path = typed and typed[0] not in self.commands and os.path.exists(f"/{typed[0]}")
        return None if is_path else typed

    async def command(self, name: str, arguments: str = "") -> Answer:
        """Run a slash command. Raises `TreadleError` if there is none, or if it fails."""
        return await self._run_command(name, arguments, ())

    async def _run_command(self, name: str, arguments: str, attached: Collection[str]) -> Answer:
        if (command := self.find_command(name)) is None:
            import difflib

            near = difflib.get_close_matches(name, self.commands, n=1)
            advice = f"Did you mean /{near[0]}?" if near else "/help lists them."
            raise ConfigError(f"there is no command /{name}. {advice}")
        if not command.while_busy:
            self.require_idle()
        answer = await command.run(arguments.strip())
        return await self._with_mentions(answer, f"{arguments}\n{answer.mentions}", attached)

    async def _with_mentions(self, answer: Answer, text: str, skip: Collection[str]) -> Answer:
        if answer.turn is not None and "@" in text:
            for attach in self.parts.attachers:
                answer = await attach(answer, text, skip)
        return answer

    def steer(self, *content: str | Block) -> None:
        """Add to the running turn, or start one if that has just ended."""
        self.steering.send(*content)
        self.wake()

    def cancel(self) -> list[Block]:
        """End the running turn. Returns the steering that the model never got."""
        if self.turn:
            self.turn.cancel.cancel()
        return self.steering.drain()

    async def wait_idle(self) -> None:
        """Return once no turn is running."""
        while self.busy:
            await self._idle.wait()

    async def set_model(self, model: str | Provider) -> None:
        """Use another model: in a running turn, from its next round."""
        if self.busy and self.limits.cost is not None:
            await require_price(self.models.get(model) if isinstance(model, str) else model)
        self.models.choose(model)
        await self.save()

    async def set_effort(self, effort: Effort | None) -> None:
        """Change how hard the model thinks: in a running turn, from its next round."""
        self.effort = effort
        await self.save()

    def check_mode(self, mode: Mode) -> None:
        """Raise `ConfigError` if the settings forbid this mode."""
        if mode == "yolo" and (origin := self.settings.bans.yolo):
            raise ConfigError(f"{origin} forbids yolo mode (disableBypassPermissionsMode)")

    async def set_mode(self, mode: Mode) -> None:
        """Change what runs without asking, from the next call on."""
        self.check_mode(mode)
        self.mode = mode
        await self.save()

    async def aclose(self) -> None:
        """End the turn and all background work, and release what the features hold."""
        self._closed = True
        self.cancel()
        try:
            await self.wait_idle()
            await self.tasks.stop_all()
            await self._audience.finish()
        finally:
            await self.exit_stack.aclose()

    async def __aenter__(self) -> "CodingSession":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    # Turns

    async def perform(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """Run `proceed` as a turn, with a budget and a way to cancel it, but with no wrappers."""
        provider = self.models.get()
        for precondition in self.parts.preconditions:
            await precondition()
        if self.limits.cost is not None:
            await require_price(provider)
        self.require_idle()
        if self._closed:
            raise TreadleError("the session is closed")
        self.turn = turn = replace(turn, budget=Budget(self.limits), cancel=CancelHandle())
        self._idle.clear()
        result: Result[Any] = Result(reason="cancelled", conversation=self.conversation)
        try:
            self.publish(RunStart(new_id("turn"), self.id, provider.name))
            for notice in self.take_notices():
                self.publish(notice)
            result = await proceed(turn)
        except Exception as error:
            result.reason = "error"
            result.cause = cause_of(error)
            result.error = describe_error(error)
            result.exception = error
        finally:
            result.conversation = self.conversation
            result.usage = turn.budget.usage
            result.rounds = turn.budget.rounds
            self.turn = None
            self._idle.set()
            self.publish(Done.of(result))
        return result

    async def _run_model(self, turn: Turn) -> Result[Any]:
        return await self._runner().run(turn.blocks, **self._run_options(turn))

    def _runner(self) -> Runner:
        parts = self.parts
        choice = _FollowChoice(self)
        choice.runner = Runner(
            self.models.get(),
            system=parts.system,
            tools=Habits(Registry(parts.offered_tools())),
            guardrails=parts.guardrails,
            reviewer=self.reviewer,
            inboxes=[choice, *parts.inboxes, self.steering],
            compactor=parts.compactor,
            gates=parts.gates,
            sinks=[self],
            limits=Limits(rounds=None),  # the turn's budget holds the limits
            effort=self.effort,
            refresh="never",
        )
        return choice.runner

    def _run_options(self, turn: Turn) -> RunOptions:
        return RunOptions(
            conversation=self.conversation,
            deps=self.workspace,
            budget=turn.budget,
            cancel=turn.cancel,
        )

    async def _run_when_idle(self) -> None:
        await self.wait_idle()
        self._woken = None
        ctx = RunContext(self.conversation, deps=self.workspace)
        blocks = self.steering.drain()
        arrived = blocks or any(inbox.expecting(ctx) for inbox in self.parts.inboxes)
        if arrived and not self._closed:
            try:
                await self.run(Turn(blocks))
            except TreadleError as error:
                self.steering.send(*blocks)
                self.warn(str(error))


class _FollowChoice(Inbox):
    """As each round starts, gives a runner the model and effort that the session has by then."""

    def __init__(self, session: CodingSession) -> None:
        self.runner: Runner
        self._session = session

    async def take(self, ctx: RunContext) -> list[Block]:
        ctx.provider = self._session.models.get()
        self.runner.effort = self._session.effort
        return []


async def _wrap(wrapper: TurnWrapper, proceed: Proceed, turn: Turn) -> Result[Any]:
    return await wrapper(turn, proceed)
