"""Vim's keys. Each expected text is what Vim 9 gives, with `|` before the cursor."""

import pytest

from treadle.tui.editor import Editor
from treadle.tui.keys import Key
from treadle.tui.vim import Vim

CASES = [
    ("one |two three", "dw", "one |three"),
    ("one |two three", "cwX\x1b", "one |X three"),
    ("one t|wo three", "daw", "one |three"),
    ("|a.b c d", "2dW", "|d"),
    ("|f(a, (b)) c", "ci(x\x1b", "f(|x) c"),
    ('say "h|i" now', 'di"', 'say "|" now'),
    ("a|b\ncd", "dw", "|a\ncd"),
    ("a\n|b\nc", "ddp", "a\nc\n|b"),
    ("a\n|b", "dd", "|a"),
    ("|a,b,c,d", "f,;D", "a,|b"),
    ("|a b c d", "dw..", "|d"),
    ("|a b", "cwxy\x1bw.", "xy x|y"),
    ("|one two", "cwlong word\x1bu", "|one two"),
    ("|a\n  b", "J", "a| b"),
    ("|ab", "Ac\x1bOup\x1b", "u|p\nabc"),
    ("|abc", "2~rx", "AB|x"),
]


@pytest.mark.parametrize(("before", "keys", "after"), CASES)
def test_keys_do_what_they_do_in_vim(before, keys, after):
    editor = Editor(before.replace("|", ""))
    editor.cursor = before.index("|")
    vim = Vim(editor)
    vim.normal = True
    for character in keys:
        for key in vim.press(Key("escape") if character == "\x1b" else Key("text", character)):
            editor.press(key)
    assert f"{editor.text[: editor.cursor]}|{editor.text[editor.cursor :]}" == after
