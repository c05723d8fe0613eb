"""Rulings on a command line that has to be parsed. Each of its commands is judged."""

import re
from collections.abc import Iterator, Sequence

from treadle.coder.access import Access
from treadle.coder.config.rules import Effect, Rule
from treadle.coder.permissions import command_rules as patterns
from treadle.coder.permissions.file_access import FileAccess
from treadle.coder.permissions.ruling import Ruling, by_rule
from treadle.coder.project import Workspace
from treadle.guardrails.shell_parse import Command, Word, parse
from treadle.llm.text import escape_controls

_SHOWN = 80


class ShellCall:
    def __init__(
        self, text: str, rules: Sequence[Rule], workspace: Workspace, access: Access
    ) -> None:
        self._text = text.strip()
        self._rules = [(rule, rule.pattern) for rule in rules if rule.pattern]
        self._script = parse(text)
        self._top = [command for command in self._script.commands if not command.via]
        self.file_access = FileAccess(self._script, workspace, access)

    def restricted(self, effect: Effect) -> Ruling | None:
        """By the deny rules, or the ask rules."""
        commands = [*self._script.commands, *(self._guesses() if self._script.problems else ())]
        for rule, pattern in self._with(effect):
            for command in commands:
                if patterns.restricts(pattern, command):
                    return by_rule(rule, _quoted(command))
            if patterns.restricts_line(pattern, self._text):
                return by_rule(rule, "This command")
        return None

    def doubt(self, effect: Effect) -> str | None:
        """Why it cannot be told whether a rule that restricts applies."""
        for rule, pattern in self._with(effect):
            if self._script.problems:
                return f"The command cannot be checked against {rule}: {self._script.problems[0]}."
            for command in self._script.commands:
                if patterns.may_restrict(pattern, command):
                    return f"Once its variables are filled in, {_quoted(command)} may meet {rule}."
        return None

    def why_not_read_only(self) -> str | None:
        if obstacle := self._obstacle():
            return obstacle
        for command in self._script.commands:
            passes = not command.words or (command.transparent and command.inner)
            if patterns.sets_variables(command):
                return f"{_quoted(command)} sets a variable that can change what runs"
            if not passes and not self.file_access.changes_nothing(command):
                return f"{_quoted(command)} is not known to be read-only"
        return None

    def allowed_by(self, rules: Sequence[Rule]) -> list[Rule] | None:
        """The rules that, with what is harmless in any case, cover all of it. None if they fail."""
        usable = [(rule, pattern) for rule, pattern in self._with("allow") if rule in rules]
        for rule, pattern in usable:
            if pattern == self._text and "*" not in pattern and not self._script.problems:
                return [rule]
        if self._obstacle() or not self.file_access.harmless_inputs():
            return None
        used: list[Rule] = []
        missing = [c for command in self._top for c in self._uncovered(command, usable, used)]
        return None if missing else list(dict.fromkeys(used))

    def suggestions(self, rules: Sequence[Rule]) -> list[str]:
        """The allow rules that would have to be added to `rules`. Empty if none would do."""
        usable = [(rule, pattern) for rule, pattern in self._with("allow") if rule in rules]
        missing = [c for command in self._top for c in self._uncovered(command, usable, [])]
        short = [patterns.suggest(command) for command in missing]
        if short and all(short) and not self._obstacle() and self.file_access.harmless_inputs():
            return [f"bash({pattern})" for pattern in dict.fromkeys(short)]
        exact = len(self._text) <= patterns.MAX_RULE_LENGTH and not re.search(r"[*\n]", self._text)
        return [f"bash({self._text})"] if exact and self._text and not self._script.problems else []

    def _uncovered(
        self, command: Command, usable: Sequence[tuple[Rule, str]], used: list[Rule]
    ) -> list[Command]:
        matches = [(rule, pattern) for rule, pattern in usable if patterns.allows(pattern, command)]
        # A rule for `sudo` or `uv run` is meant for what they run. One for `env` or `find` is not.
        neutral = command.inner and (command.transparent or command.program in ("find", "env"))
        for rule, pattern in matches:
            if not neutral or patterns.reaches_inner(pattern, command):
                used.append(rule)
                return []
        if patterns.sets_variables(command) and not matches:
            return [command]
        if not command.words:
            return []
        passes = matches or (command.transparent and command.inner)
        if not passes and not self.file_access.harmless(command):
            return [command]
        used += [rule for rule, _ in matches[:1]]
        return [c for inner in command.inner for c in self._uncovered(inner, usable, used)]

    def _obstacle(self) -> str | None:
        """What keeps the line from being judged by its commands alone."""
        if self._script.problems:
            return self._script.problems[0]
        if self._script.evaluates:
            return "it has the shell evaluate values"
        written = self.file_access.written()
        return f"it writes to {written[0].target.text}" if written else None

    def _with(self, effect: Effect) -> list[tuple[Rule, str]]:
        return [(rule, pattern) for rule, pattern in self._rules if rule.effect == effect]

    def _guesses(self) -> Iterator[Command]:
        """Where the parser gave up, whatever looks like a command still meets the deny rules."""
        for piece in re.split(r"[;&|()`{}\n]+", re.sub(r"""[\\'"]""", "", self._text))[:2000]:
            if words := piece.split():
                yield Command(words=tuple(map(Word, words)))


def _quoted(command: Command) -> str:
    text = escape_controls(" ".join(w.text for w in (*command.assignments, *command.words)))
    return f"`{text[:_SHOWN]}{'...' * (len(text) > _SHOWN)}`".replace("\n", " ")
