"""Turning a skill's body into a prompt: its arguments, and its inline commands."""

import re
import shlex
from collections.abc import Awaitable, Callable, Sequence

#: !`command`, a fenced block whose info string is `!`, or a code span, in which `!` is only text.
_COMMAND = (
    r"(?ms)(?<![^\s(])!`([^`\n]+)`|^[ \t]*```![ \t]*\n(.+?)\n[ \t]*```[ \t]*$"
    r"|(?<!`)(`++)[^\n]+?(?<!`)\3(?!`)"
)
#: A program in which `$2` is its own: one in single quotes, or a block in a language such as awk.
_PROGRAM = (
    r"(?<!\w)'[^'\n{]*\{[^']*\}[^'\n]*'(?!\w)|'\n[^']*\{[^']*\}\s*'"
    r"|\b(?:[gm]?awk|perl|sed|(?:ba)?sh -c)\b[^'\n`]*'[^']*'"
    r"|```(?:awk|perl|sql|php|nginx)\n(?s:.*?)```"
)


async def expand(
    body: str, arguments: str, run: Callable[[str], Awaitable[str]], names: Sequence[str] = ()
) -> str:
    """Fill in the arguments, and replace each inline command with what `run` gives for it.

    `names` name the arguments in order. It is one pass, so nothing in an argument or an output is
    expanded in its turn. Arguments that the body has no place for are added at its end.
    """
    filler = _Filler(body, arguments, names)
    pieces = []
    position = 0
    for match in _commands(body):
        pieces.append(filler.in_prose(body[position : match.start()]))
        pieces.append(await run(filler.in_command(match[1] or match[2])))
        position = match.end()
    pieces.append(filler.in_prose(body[position:]))
    unused = arguments and not filler.used
    return "".join(pieces) + (f"\n\nArguments: {arguments}" if unused else "")


def inline_commands(body: str) -> list[str]:
    """The commands that expanding `body` would run, as they are written."""
    return [match[1] or match[2] for match in _commands(body)]


def _commands(body: str) -> list[re.Match[str]]:
    return [match for match in re.finditer(_COMMAND, body) if not match[3]]


class _Filler:
    def __init__(self, body: str, arguments: str, names: Sequence[str]) -> None:
        self.used = False
        self._arguments = arguments
        self._names = list(names)
        try:
            self._words = shlex.split(arguments)
        except ValueError:  # an apostrophe
            self._words = arguments.split()
        named = "".join(f"|{re.escape(name)}\\b" for name in names)
        self._placeholder = rf"\$(?:ARGUMENTS\[\d+\]|ARGUMENTS\b|\d(?!\d|[.,]\d){named})"
        # Claude Code counts from $0, but most commands are written to count from $1.
        prose = re.sub(rf"""{_PROGRAM}|\\\$0|name "?\$0""", "", body)
        self._first = 0 if re.search(r"\$0(?!\d|[.,]\d)", prose) else 1

    def in_prose(self, text: str) -> str:
        def fill(match: re.Match[str]) -> str:
            token = match[0]
            if token.startswith("\\"):
                return token[1:]
            if not token.startswith("$"):  # a program, in which only numbers are left alone
                return re.sub(
                    self._placeholder, lambda m: m[0] if m[0][1].isdigit() else fill(m), token
                )
            chosen = self._chosen(token)
            if token == "$ARGUMENTS":
                return self._arguments
            # With nothing to fill it, `$5` is more likely a price or a shell variable than a gap.
            return "".join(chosen) or (token if token[1].isdigit() else "")

        return re.sub(rf"{_PROGRAM}|\\?{self._placeholder}", fill, text)

    def in_command(self, command: str) -> str:
        """Arguments stay text wherever they land: bare, or inside either kind of quotes."""
        quote = ""

        def fill(match: re.Match[str]) -> str:
            nonlocal quote
            token = match[0]
            if token in ("'", '"'):
                quote = "" if quote == token else quote or token
            elif token == "\\'" and quote == "'":  # there a backslash escapes nothing
                quote = ""
            if not token.startswith("$") or (token[1].isdigit() and quote == "'"):
                return token  # as in awk '{print $1}'
            chosen = self._chosen(token)
            return f"{quote}{shlex.quote(' '.join(chosen))}{quote}" if quote else shlex.join(chosen)

        return re.sub(rf"""{self._placeholder}|\\[\\'"$]|['"]""", fill, command)

    def _chosen(self, token: str) -> list[str]:
        name = token[1:]
        if name == "ARGUMENTS":
            self.used = True
            return self._words
        if name.isdigit():
            index = int(name) - self._first
        else:
            index = self._names.index(name) if name in self._names else int(name[10:-1])
        chosen = self._words[index : index + 1] if index >= 0 else []
        self.used = self.used or bool(chosen)
        return chosen
