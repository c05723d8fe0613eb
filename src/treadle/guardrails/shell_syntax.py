"""What a shell command line is made of. `shell_parse` finds these."""

from msgspec import Struct

__all__ = ["Command", "Redirect", "Script", "Word"]


class Word(Struct, frozen=True):
    """One argument, as the shell splits them."""

    text: str  # without its quoting; expansions stay as written, as in `$HOME/x`
    literal: bool = True  # false if a variable, a substitution or braces decide its value
    glob: bool = False  # it has an unquoted `*`, `?` or `[...]`


class Command(Struct, frozen=True, kw_only=True):
    """One program with its arguments. A bare assignment, such as `X=1`, has no words."""

    words: tuple[Word, ...]
    assignments: tuple[Word, ...] = ()  # each `NAME=value` before it
    via: tuple[str, ...] = ()  # the wrappers that run it, outermost first: `("sudo", "bash")`
    piped_from: tuple[str, ...] = ()  # the programs before it in its pipeline
    inner: "tuple[Command, ...]" = ()  # what it runs, if it is a wrapper
    transparent: bool = False  # it does nothing but run `inner`, unlike `sudo` or `find`

    @property
    def argv(self) -> list[str]:
        """The text of its words."""
        return [word.text for word in self.words]

    @property
    def program(self) -> str:
        """Its name without the folder, so that `/bin/rm` is `rm`."""
        return self.words[0].text.rpartition("/")[2] if self.words else ""


class Redirect(Struct, frozen=True):
    """A file that the shell opens. `2>&1` and here-documents open none."""

    operator: str
    target: Word

    @property
    def writes(self) -> bool:
        """Whether the file is opened for writing."""
        return ">" in self.operator


class Script(Struct):
    """All that was found in one command line."""

    #: Every command that may run, in substitutions and behind wrappers too. Wrappers are listed.
    commands: list[Command] = []
    redirects: list[Redirect] = []
    #: Why `commands` may be incomplete. A script with any problem is not understood.
    problems: list[str] = []
    #: It defines functions, or has the shell evaluate a value, as `$((x))` and `${!x}` do. That is
    #: common and mostly harmless, but a crafted value can run a command that is not listed.
    evaluates: bool = False
