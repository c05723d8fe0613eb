"""Vim's keys for the input box: normal mode, with counts, operators, motions and text objects."""

import re

from treadle.tui.editor import Editor
from treadle.tui.keys import Key

MAX_COUNT = 1000
_MOTION = r"gg|[fFtT].|[hlwWbBeE0^$jkG;, ]"
_OBJECT = r"[ia][wW\"'`()b\[\]{}B<>]"
_COMMAND = re.compile(
    rf"(?P<count>[1-9]\d*)?(?:(?P<operator>[dcy])(?P<inner>[1-9]\d*)?"
    rf"(?P<target>(?P=operator)|{_OBJECT}|{_MOTION})|(?P<motion>{_MOTION})"
    r"|(?P<action>r.|[iaIAoOpPJu~.]))",
    re.DOTALL,
)
_UNFINISHED = re.compile(r"([1-9]\d*)?([dcy]([1-9]\d*)?[iagfFtT]?|[gfFtTr])?")
_SHORT_FORMS = {"x": "dl", "X": "dh", "D": "d$", "C": "c$", "s": "cl", "S": "cc", "Y": "yy"}
_BRACKETS = {key: pair[:2] for pair in ("()b", "[]", "{}B", "<>") for key in pair}


class Vim:
    """It starts in insert mode, where the editor's own keys work."""

    def __init__(self, editor: Editor) -> None:
        self.normal = False
        self._editor = editor
        self._typed = ""  # of a command that is not finished
        self._register = ("", False)  # its text, and whether that is whole lines
        self._last_find = ""
        self._last_change = ""
        self._inserted = ""  # by the last change
        self._insert_start = 0

    def press(self, key: Key) -> list[Key]:
        """Act on a key. Returns what is left for the input box to act on as usual."""
        editor = self._editor
        if key.name.startswith("m-") and len(key.name) == 3:  # Esc, and a key very soon after it
            self.press(Key("escape"))
            return self.press(Key("text", key.name[2]))
        if key.name == "escape":
            self._typed = ""
            if not self.normal:
                self._leave_insert_mode()
            return []
        if not self.normal:
            return [key]
        if key.name != "text":
            self._typed = ""
            return self.press(Key("text", "h")) if key.name == "backspace" else [key]
        for index, character in enumerate(key.text):
            if not self.normal:
                return [Key("text", key.text[index:])]
            lines = (
                editor.text[: editor.cursor] if character == "k" else editor.text[editor.cursor :]
            )
            if character in "jk" and not self._typed and "\n" not in lines:
                return [Key("up" if character == "k" else "down")]  # into the history
            self._type(character)
        return []

    def _type(self, character: str) -> None:
        is_start = not self._typed or self._typed.isdigit()
        self._typed += _SHORT_FORMS.get(character, character) if is_start else character
        if command := _COMMAND.fullmatch(self._typed):
            self._typed = ""
            self._editor.begin_step()
            self._run(command)
            if self.normal:
                self._editor.end_step()
            self._keep_on_a_character()
        elif not _UNFINISHED.fullmatch(self._typed):
            self._typed = ""

    def _run(self, command: re.Match[str]) -> None:
        count = min(
            int((command["count"] or "1")[:5]) * int((command["inner"] or "1")[:5]), MAX_COUNT
        )
        counted = bool(command["count"] or command["inner"])
        if command["motion"]:
            if (place := self._move(command["motion"], count, counted)) is not None:
                self._editor.cursor = place
            return
        if command["operator"]:
            self._operate(command["operator"], command["target"], count, counted)
        else:
            self._act(command["action"], count)
        if command["operator"] != "y" and command["action"] not in ("u", "."):
            self._last_change = command[0]
            self._insert_start = self._editor.cursor

    def _leave_insert_mode(self) -> None:
        editor = self._editor
        self.normal = True
        editor.end_step()
        self._inserted = editor.text[self._insert_start : editor.cursor]
        editor.cursor = max(editor.cursor - 1, self._line(editor.cursor)[0])

    def _keep_on_a_character(self) -> None:
        start, end = self._line(self._editor.cursor)
        if self.normal:
            self._editor.cursor = max(min(self._editor.cursor, end - 1), start)

    def _line(self, at: int) -> tuple[int, int]:
        text = self._editor.text
        return text.rfind("\n", 0, at) + 1, at + len(text[at:].partition("\n")[0])

    def _first_word(self, at: int) -> int:
        start, end = self._line(at)
        return end - len(self._editor.text[start:end].lstrip())

    def _move(self, motion: str, count: int, counted: bool) -> int | None:
        """Where a motion leads, or None if it fails."""
        text = self._editor.text
        at = self._editor.cursor
        start, end = self._line(at)
        if motion in ("h", "l", " ", "0", "^", "$"):
            places = {"h": max(at - count, start), "0": start, "^": self._first_word(at), "$": end}
            return places.get(motion, min(at + count, end))
        if motion in "wWbBeE":
            words = list(re.finditer(r"\S+" if motion.isupper() else r"\w+|[^\w\s]+", text))
            if motion in "bB":
                return [0, *(word.start() for word in words if word.start() < at)][-count:][0]
            marks = (word.end() - 1 if motion in "eE" else word.start() for word in words)
            return [*(mark for mark in marks if mark > at), len(text)][:count][-1]
        if motion[0] in "fFtT;,":
            return self._find(motion, count)
        starts = [0, *(found.end() for found in re.finditer("\n", text))]
        if motion in ("gg", "G"):
            number = count if counted or motion == "gg" else len(starts)
            return self._first_word(starts[min(number, len(starts)) - 1])
        row = min(
            max(starts.index(start) + (count if motion == "j" else -count), 0), len(starts) - 1
        )
        if starts[row] == start:
            return None
        return min(starts[row] + at - start, self._line(starts[row])[1])

    def _find(self, motion: str, count: int) -> int | None:
        is_repeat = motion in ";,"
        self._last_find = self._last_find if is_repeat else motion
        if not self._last_find:
            return None
        kind = self._last_find[0].swapcase() if motion == "," else self._last_find[0]
        wanted = self._last_find[1]
        at = self._editor.cursor
        start, end = self._line(at)
        step = 1 if kind.islower() else -1
        short = step if kind in "tT" else 0
        first = at + step + (short if is_repeat else 0)
        places = range(first, end if step > 0 else start - 1, step)
        found = [place for place in places if self._editor.text[place] == wanted]
        return found[count - 1] - short if len(found) >= count else None

    def _operate(self, operator: str, target: str, count: int, counted: bool) -> None:
        editor = self._editor
        whole_lines = target in (operator, "j", "k", "gg", "G")
        if (span := self._span(operator, target, count, counted)) is None:
            return
        start, end = span
        if whole_lines:
            start = self._line(start)[0]
            end = self._line(end)[1]
        if start < end or whole_lines:
            self._register = editor.text[start:end], whole_lines
        if operator == "y":
            editor.cursor = span[0]
        elif operator == "d" and whole_lines:
            is_last = end == len(editor.text)
            editor.replace(max(start - 1, 0) if is_last else start, end + 1, "")
            editor.cursor = self._first_word(editor.cursor)
        else:
            editor.replace(start, end, "")
            self.normal = operator == "d"

    def _span(
        self, operator: str, target: str, count: int, counted: bool
    ) -> tuple[int, int] | None:
        text = self._editor.text
        at = self._editor.cursor
        if target == operator:
            below = self._move("j", count - 1, True) if count > 1 else at
            return None if below is None else (at, below)
        if re.fullmatch(_OBJECT, target):
            return self._object(target[1], around=target[0] == "a")
        if operator == "c" and target in "wW" and text[at : at + 1].strip():
            # As in Vim, `cw` leaves the space after the word.
            words = re.finditer(r"\S+" if target == "W" else r"\w+|[^\w\s]+", text[at:])
            return at, at + [word.end() for word in words][:count][-1]
        if (place := self._move(target, count, counted)) is None:
            return None
        if target in "wW" and "\n" in text[at:place] and place <= self._first_word(place):
            place = max(text.rindex("\n", at, place), at)  # it stops at the end of the line
        if target in "bB" and place < at == self._line(at)[0]:
            return place, at - 1  # the line break before the cursor stays
        is_inclusive = target[0] in "eEft;," and place >= at
        return min(at, place), max(at, place) + is_inclusive

    def _object(self, kind: str, around: bool) -> tuple[int, int] | None:
        text = self._editor.text
        at = self._editor.cursor
        if kind in _BRACKETS:
            opened = []
            pairs = []
            for place, character in enumerate(text):
                if character == _BRACKETS[kind][0]:
                    opened.append(place)
                elif character == _BRACKETS[kind][1] and opened:
                    pairs.append((opened.pop(), place))
            # The innermost around the cursor, or else the next after it.
            inside = (pair for pair in pairs if pair[0] <= at <= pair[1])
            if pair := next(inside, None) or min((p for p in pairs if p[0] > at), default=None):
                return (pair[0], pair[1] + 1) if around else (pair[0] + 1, pair[1])
            return None
        patterns = {"w": r"\w+|[^\w\s]+|\s+", "W": r"\S+|\s+"}
        start, end = self._line(at)
        matches = re.compile(patterns.get(kind, f"{kind}[^{kind}]*{kind}")).finditer(
            text, start, end
        )
        if (found := next((match for match in matches if match.end() > at), None)) is None:
            return None
        if not around:
            return found.span() if kind in patterns else (found.start() + 1, found.end() - 1)
        after = text[found.end() : end]
        if found[0].isspace():
            word = re.match(patterns[kind], after)
            return found.start(), found.end() + (word.end() if word else 0)
        if after[:1].isspace():
            return found.start(), end - len(after.lstrip())
        before = text[start : found.start()].rstrip()
        return start + len(before) if before else found.start(), found.end()

    def _act(self, action: str, count: int) -> None:
        editor = self._editor
        at = editor.cursor
        start, end = self._line(at)
        if action in "iaIAoO":
            places = {"i": at, "a": min(at + 1, end), "I": self._first_word(at), "O": start}
            editor.cursor = places.get(action, end)
            if action in "oO":
                editor.insert("\n")
                editor.cursor -= action == "O"
            self.normal = False
        elif action in "pP":
            self._put(after=action == "p", count=count)
        elif action == "J" and end < len(editor.text):
            joined = self._first_word(end + 1)
            needs_space = editor.text[start:end][-1:].strip() and joined < self._line(joined)[1]
            editor.replace(end, joined, " " if needs_space else "")
            editor.cursor = end
        elif action == "~":
            stop = min(at + count, end)
            editor.replace(at, stop, editor.text[at:stop].swapcase())
        elif action[0] == "r" and at + count <= end:
            editor.replace(at, at + count, action[1] * count)
            editor.cursor -= 1
        elif action == "u":
            editor.undo()
        elif action == "." and (command := _COMMAND.fullmatch(self._last_change)):
            self._run(command)
            if not self.normal:
                editor.insert(self._inserted)
                self._leave_insert_mode()

    def _put(self, after: bool, count: int) -> None:
        editor = self._editor
        text, whole_lines = self._register
        start, end = self._line(editor.cursor)
        if whole_lines:
            editor.cursor = end if after else start
            editor.insert((f"\n{text}" if after else f"{text}\n") * count)
            editor.cursor = self._first_word(end + 1 if after else start)
        elif text:
            editor.cursor = min(editor.cursor + after, end)
            editor.insert(text * count)
            editor.cursor -= 1
