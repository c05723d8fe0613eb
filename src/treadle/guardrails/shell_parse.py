"""Every command that a bash command line would run.

    script = parse("cd src && sudo env X=1 /bin/rm -r $(ls) > log")
    [command.program for command in script.commands]  # cd, ls, sudo, env, rm

Whatever is not understood is named in `script.problems`, and the rest is still listed. Importing
this module loads tree-sitter, so import it when there is a command to judge.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import tree_sitter
import tree_sitter_bash
from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Node

from treadle.guardrails.shell_syntax import Command, Redirect, Script, Word
from treadle.guardrails.shell_words import Lexer, MisreadError
from treadle.guardrails.shell_wrappers import SHELLS, unwrap

__all__ = ["Command", "Redirect", "Script", "Word", "parse"]

MAX_BYTES = 256_000
MAX_COMMANDS = 2_000
MAX_WRAPPERS = 16
MAX_CPU_SECONDS = 1.0  # tree-sitter can take many seconds to recover from errors in a long line

_NOT_UNDERSTOOD = "part of it is not shell syntax that can be read with certainty"
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SIMPLE = ("command", "declaration_command", "unset_command")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_BRACKETED = (*_SUBSTITUTIONS, "expansion", "arithmetic_expansion")
_STRUCTURE = frozenset(
    """program list subshell compound_statement negated_command if_statement elif_clause
    else_clause while_statement for_statement do_group case_statement case_item
    function_definition command_substitution process_substitution variable_assignments""".split()  # noqa: SIM905
)
_RESERVED = frozenset(
    """! { } [[ ]] case coproc do done elif else esac fi for function if select then until
    while""".split()  # noqa: SIM905
)
_BASH_ONLY = r"\$['\"\[]|&>|\[\[|\(\("  # another shell finds other commands in these
_BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*")
_PLAIN_EXPANSION = re.compile(
    rb"\$\{#?(?:\w+(?:\[[@*\d]\])?|[@*#?])(?:(?::?[-+?]|[#%/^,])[^'\"\\`${}<>()]*)?\}"
)


def parse(command: str) -> Script:
    """Never raises, and never runs anything."""
    script = Script()
    source = command.encode("utf-8", "replace")
    if len(source) > MAX_BYTES or b"\0" in source:
        return Script(problems=[f"it is over {MAX_BYTES // 1000} KB long, or holds a NUL"])
    try:
        _Reader(source, script, _Place(), time.thread_time() + MAX_CPU_SECONDS).read()
    except (RecursionError, _TooComplexError):
        script.problems.append("it is too long or too deeply nested")
    script.problems = list(dict.fromkeys(script.problems))
    return script


class _TooComplexError(Exception):
    pass


class _Place(Struct, frozen=True):
    via: tuple[str, ...] = ()
    piped_from: tuple[str, ...] = ()


class _Extras(Struct):
    """What a command's redirections add to it."""

    words: list[Word] = []  # as in `rm > log -r x`
    stdin: Word | None = None
    rest: list[Node] = []  # what follows a here-document's opening on its line


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


class _Reader:
    """Reads one piece of source into a script. Nested source gets a reader of its own."""

    def __init__(self, source: bytes, script: Script, place: _Place, deadline: float) -> None:
        self._source = source
        self._script = script
        self._place = place
        self._deadline = deadline

        def piece(offset: int, _: object) -> bytes:
            return source[offset : offset + 4096] if time.thread_time() < deadline else b""

        self._tree = tree_sitter.Parser(_language()).parse(piece)
        self._check_time()
        self._lexer = Lexer(source, self)

    def read(self) -> None:
        root = self._tree.root_node
        with self._carefully():
            self._require(not root.has_error)
            self._require_blank(0, root.start_byte)
            self._require_blank(root.end_byte, len(self._source))
        self._statement(root)

    # Inside words

    def bracketed(self, start: int, limit: int) -> int:
        node = self._bracketed_at(start)
        if node is None:  # tree-sitter overlooks some in here-documents
            reader = self._nested(b": " + self._source[start:limit])
            self._require(reader._bracketed_at(2) is not None)
            return start + reader.bracketed(2, limit - start + 2) - 2
        self._require(node.end_byte <= limit)
        text = self._text(node)
        if node.type in _SUBSTITUTIONS and not text.startswith(b"$(("):
            self._statement(node)
        elif not _PLAIN_EXPANSION.fullmatch(text):
            self._require(not re.match(rb"\$\{[\s|]", text))  # bash 5.3 runs `${ command; }`
            self._require(not text.startswith(b"$((") or text.endswith(b"))"))
            self._script.evaluates |= not re.fullmatch(rb"\$\(\([\d\s*/%+-]*\)\)", text)
            self._lexer.scan(start + 2, node.end_byte)
        return node.end_byte

    def backticks(self, code: bytes) -> None:
        self._nested(code).read()

    def _bracketed_at(self, start: int) -> Node | None:
        opening = self._tree.root_node.descendant_for_byte_range(start, start + 2)
        node = opening.parent if opening else None
        if node and node.type in _BRACKETED and node.start_byte == start and not node.has_error:
            return node
        return None

    # Statements

    def _statement(self, node: Node, extras: _Extras | None = None) -> None:
        self._check_time()
        with self._carefully():
            if node.type in _SIMPLE or (
                node.type == "test_command" and node.children[0].type == "["
            ):
                self._simple(node, extras or _Extras())
            elif node.type == "redirected_statement":
                self._redirected(node, extras or _Extras())
            elif node.type in ("list", "pipeline", "negated_command"):
                self._sequence(node, extras)
            else:
                self._other(node)
                self._require(not (extras and extras.words))

    def _sequence(self, node: Node, extras: _Extras | None) -> None:
        """tree-sitter gives the whole of `a && b > f` a redirection that belongs to `b`."""
        self._check_gaps(node)
        parts = node.named_children
        outer = self._place
        first = len(self._script.commands)
        for part in parts:
            self._statement(part, extras if part == parts[-1] else None)
            if node.type == "pipeline":
                self._pipe_from(first)
        self._place = outer

    def _other(self, node: Node) -> None:
        kind = node.type
        text = self._text(node)
        if kind == "comment":
            before = self._source[: node.start_byte].replace(b"\\\n", b"")
            self._require(before[-1:] in b" \t\n;&|(" and not before.endswith((b"\\ ", b"\\\t")))
        elif kind == "variable_assignment":
            self._add(Command(words=(), assignments=(self._assignment(node),)))
        elif kind in _REDIRECTS:
            self._redirect(node, extras := _Extras())
            self._require(not extras.words and not extras.rest)
        elif kind == "test_command" or (kind == "compound_statement" and text.startswith(b"((")):
            self._script.evaluates = True
            self._require(text.startswith((b"[[", b"((")))
            self._lexer.scan(node.start_byte, node.end_byte)
        elif kind == "c_style_for_statement" and (body := node.child_by_field_name("body")):
            self._script.evaluates = True
            self._lexer.scan(node.start_byte, body.start_byte)
            self._statement(body)
        elif kind in _STRUCTURE or kind == "ERROR":
            self._script.evaluates |= kind == "function_definition"
            self._structure(node)
        else:
            self._lexer.words(node.start_byte, node.end_byte)

    def _structure(self, node: Node) -> None:
        self._check_gaps(node)
        for index, child in enumerate(node.children):
            field = node.field_name_for_child(index)
            if field == "variable":
                name = Word(f"{self._text(child).decode()}=", literal=False)
                self._add(Command(words=(), assignments=(name,)))
            elif field in ("value", "name"):
                self._lexer.words(child.start_byte, child.end_byte)
            elif child.is_named:
                self._statement(child)

    def _redirected(self, node: Node, outer: _Extras) -> None:
        self._check_gaps(node)
        extras = _Extras()
        body = node.child_by_field_name("body")
        for child in node.named_children:
            if child != body:
                with self._carefully():
                    self._redirect(child, extras)
        extras.words += outer.words
        extras.stdin = outer.stdin or extras.stdin
        first = len(self._script.commands)
        if body:
            self._statement(body, extras)
        else:
            self._require(not extras.words)
        place = self._place
        for rest in extras.rest:
            if rest.type == "pipeline":
                self._pipe_from(first)
            self._statement(rest)
        self._place = place

    def _simple(self, node: Node, extras: _Extras) -> None:
        words: list[Word] = []
        assignments = []
        own = _Extras()
        start = node.start_byte
        for child in node.children:
            assigns = node.type == "command" and child.type == "variable_assignment"
            if assigns or child.type in _REDIRECTS:
                if self._source[start : child.start_byte].strip(b" \t"):
                    words += self._lexer.words(start, self._trim(child.start_byte))
                start = child.end_byte
                if assigns:
                    assignments.append(self._assignment(child))
                else:
                    self._redirect(child, own)
                    words = words + own.words
                    own.words = []
        if node.type == "declaration_command" and b"=(" in self._text(node):  # an array
            words = [Word(self._text(node.children[0]).decode()), Word("...", literal=False)]
            self._lexer.scan(start, node.end_byte)
        else:
            words += self._lexer.words(start, node.end_byte)
        self._require(not own.rest)
        command = Command(words=(*words, *extras.words), assignments=tuple(assignments))
        self._add(command, extras.stdin or own.stdin)
        self._require(not (words and re.match(r"\w+(\[.*\])?\+?=", words[0].text)))

    def _assignment(self, node: Node) -> Word:
        text = self._text(node)
        if re.match(rb"\w+(\[|\+?=\()", text):  # an array, whose subscripts are arithmetic
            self._script.evaluates = True
            self._lexer.scan(node.start_byte, node.end_byte)
            return Word(text.decode("utf-8", "replace"), literal=False)
        words = self._lexer.words(node.start_byte, node.end_byte)
        self._require(len(words) == 1 and bool(re.match(rb"[A-Za-z_]\w*\+?=", text)))
        return replace(words[0], glob=False)

    # Redirections

    def _redirect(self, node: Node, extras: _Extras) -> None:
        self._require(node.type in _REDIRECTS)
        self._script.evaluates |= self._source.endswith(b"}", 0, node.start_byte)  # `{name}>file`
        if node.type == "heredoc_redirect":
            self._heredoc(node, extras)
            return
        sign = next(child for child in node.children if not child.is_named)
        operator = self._text(sign).decode()
        self._require(re.fullmatch(rb"\d*", self._source[node.start_byte : sign.start_byte]))
        words = self._lexer.words(sign.end_byte, node.end_byte)
        if operator.endswith("-"):  # it closes a descriptor
            extras.words += words
            return
        self._require(words)
        target, *more = words
        extras.words += more
        if operator == "<<<":
            extras.stdin = target
        elif not (operator in (">&", "<&") and re.fullmatch(r"\d+-?|-", target.text)):
            if not target.text.startswith(("<(", ">(")) or target.literal:
                self._script.redirects.append(Redirect(operator, target))
            if operator == "<":
                extras.stdin = Word(target.text, literal=False)

    def _heredoc(self, node: Node, extras: _Extras) -> None:
        self._check_gaps(node)
        parts = {child.type: child for child in node.children}
        self._require({"heredoc_start", "heredoc_body", "heredoc_end"} <= parts.keys())
        for index, child in enumerate(node.children):
            if child.type in _REDIRECTS:
                self._redirect(child, extras)
            elif node.field_name_for_child(index) == "argument":
                extras.words += self._lexer.words(child.start_byte, child.end_byte)
            elif child.is_named and not child.type.startswith("heredoc_"):
                extras.rest.append(child)
        opening = re.fullmatch(
            rb"""(['"]?)([\w. -]+)\1|\\\w+""", self._text(parts["heredoc_start"])
        )
        self._require(opening and (opening[1] or b" " not in opening[0]))
        assert opening
        delimiter = opening[2] or opening[0][1:]
        expands = opening[1] == b""
        source = self._source
        closing = parts["heredoc_end"]
        start = source.find(b"\n", parts["heredoc_body"].prev_sibling.end_byte) + 1  # type: ignore[union-attr]
        # Bash ends the document at the first line that is the delimiter. So must tree-sitter.
        text = source[start : closing.end_byte]
        lines = (text.replace(b"\\\n", b"") if expands else text).split(b"\n")
        lines = [line.lstrip(b"\t") for line in lines] if "<<-" in parts else lines
        self._require(delimiter in lines and lines.index(delimiter) == len(lines) - 1)
        self._require(source[closing.end_byte : closing.end_byte + 1] in b"\n")
        self._require(b"\n" not in source[node.start_byte : start - 1].replace(b"\\\n", b""))
        body = b"\n".join(lines[:-1])
        if expands:
            self._lexer.scan(start, closing.start_byte, document=True)
        literal = not (expands and re.search(rb"[$`\\]", body))
        extras.stdin = Word(body.decode("utf-8", "replace"), literal)

    # Commands

    def _add(self, command: Command, stdin: Word | None = None) -> None:
        commands = self._script.commands
        place = self._place
        if len(commands) >= MAX_COMMANDS or len(place.via) > MAX_WRAPPERS:
            raise _TooComplexError
        index = len(commands)
        commands.append(command := replace(command, via=place.via, piped_from=place.piped_from))
        if not command.words:
            return
        self._check_name(command.words[0])
        found = unwrap(command.words)
        code = found.code or (stdin if found.reads_code else None)
        if found.problem:
            self._script.problems.append(found.problem)
        if (found.reads_code and not code) or (code and (not code.literal or code.glob)):
            self._script.problems.append(f"{command.program} runs code that is known only later")
        self._place = replace(place, via=(*place.via, command.program))
        if code and command.program in SHELLS - {"bash"} and re.search(_BASH_ONLY, code.text):
            found.transparent = False
        try:
            for argv in found.argvs:
                self._add(Command(words=argv, assignments=found.assignments), stdin)
            if code:
                self._nested(code.text.encode("utf-8", "replace")).read()
        finally:
            inner = tuple(c for c in commands[index + 1 :] if c.via == self._place.via)
            self._place = place
        commands[index] = replace(command, inner=inner, transparent=found.transparent)

    def _check_name(self, name: Word) -> None:
        last = name.text.rpartition("/")[2]
        if name.text in _RESERVED:
            self._script.problems.append(_NOT_UNDERSTOOD)
        elif (name.glob or not name.literal) and not re.fullmatch(r".*/[\w.+-]+", name.text):
            self._script.problems.append(f"the program {last[:40]} is known only when it runs")

    def _pipe_from(self, first: int) -> None:
        programs = (command.program for command in self._script.commands[first:])
        earlier = dict.fromkeys((*self._place.piped_from, *filter(None, programs)))
        self._place = replace(self._place, piped_from=tuple(earlier))

    # Checks

    @contextmanager
    def _carefully(self) -> Iterator[None]:
        try:
            yield
        except MisreadError:
            self._script.problems.append(_NOT_UNDERSTOOD)

    def _check_gaps(self, node: Node) -> None:
        """tree-sitter skips some text, such as an escaped space, that means something to bash."""
        children: Sequence[Node] = node.children
        ends = [node.start_byte, *(child.end_byte for child in children)]
        starts = [*(child.start_byte for child in children), node.end_byte]
        with self._carefully():
            for start, end in zip(ends, starts, strict=True):
                self._require_blank(start, end)
            for keyword in (child for child in children if child.type in _RESERVED):
                self._lexer.words(keyword.start_byte, keyword.end_byte)  # `!x` is one word

    def _check_time(self) -> None:
        if time.thread_time() >= self._deadline:
            raise _TooComplexError

    def _require_blank(self, start: int, end: int) -> None:
        self._require(start >= end or _BLANK.fullmatch(self._source, start, end))

    def _require(self, condition: object) -> None:
        if not condition:
            raise MisreadError

    def _trim(self, end: int) -> int:
        return len(self._source[:end].rstrip(b" \t"))

    def _text(self, node: Node) -> bytes:
        return self._source[node.start_byte : node.end_byte]

    def _nested(self, source: bytes) -> "_Reader":
        return _Reader(source, self._script, self._place, self._deadline)
