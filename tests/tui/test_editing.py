"""Keys, the text box, the history file and matching, without a terminal."""

import random

import pytest
from rich.cells import cell_len

from treadle.coder.completion import fuzzy
from treadle.tui.editor import Editor
from treadle.tui.history import MAX_READ_BYTES, History
from treadle.tui.keys import Key, KeyDecoder


def decode(*reads):
    decoder = KeyDecoder()
    return [key for data in reads for key in decoder.feed(data)] + list(decoder.flush())


def after(text, *names):
    editor = Editor(text)
    for name in names:
        editor.press(Key(name))
    return f"{editor.text[: editor.cursor]}|{editor.text[editor.cursor :]}"


def test_keys_are_the_same_however_the_reads_fall():
    data = (
        "\x1b[A\x1bb\x1b\r\x1b[13;2u\x1b[Z\x1b[I\x1b]11;rgb:00/00/00\x1b\\\x1b[?62;4c"
        "\x1b[200~a\r\n\x1b[31mb\x1b[201~\x1bOB\x1b\x7f\x03\r\x1b\x1b"
    )
    whole = decode(data)
    assert [key.name for key in whole] == [
        *("up", "m-b", "newline", "newline", "s-tab", "report", "report", "paste", "down"),
        *("m-backspace", "c-c", "enter", "escape", "escape"),
    ]
    assert whole[7].text == "a\nb"
    assert decode(*data) == whole
    assert all(decode(data[:cut], data[cut:]) == whole for cut in range(len(data)))


@pytest.mark.parametrize(
    ("name", "sequences"),
    [
        ("home", ["\x1b[H", "\x1bOH", "\x1b[1~", "\x1b[7~"]),
        ("end", ["\x1b[F", "\x1bOF", "\x1b[4~", "\x1b[8~"]),
        ("c-left", ["\x1b[1;5D", "\x1b[5D", "\x1bOd"]),
        ("m-right", ["\x1b[1;3C", "\x1b[1;9C"]),
        ("m-c-s-up", ["\x1b[1;8A"]),
        ("c-delete", ["\x1b[3;5~"]),
        ("pagedown", ["\x1b[6~"]),
        ("c-_", ["\x1f"]),
        ("m-c-a", ["\x1b\x01"]),
    ],
)
def test_a_key_has_one_name_in_every_terminal(name, sequences):
    assert decode(*sequences) == [Key(name)] * len(sequences)


@pytest.mark.parametrize("grapheme", ["e\u0301", "東", "👍🏽", "👨‍👩‍👧", "🇳🇴", "❤️", "\t"])
def test_a_grapheme_moves_and_deletes_as_one(grapheme):
    assert after(f"a{grapheme * 2}", "backspace") == f"a{grapheme}|"
    assert after(f"a{grapheme * 2}", "left", "left", "delete", "right") == f"a{grapheme}|"


@pytest.mark.parametrize(
    ("text", "names", "result"),
    [
        ("one two.py", ["c-w"], "one |"),
        ("one two.py", ["m-backspace"], "one two.|"),
        ("one two", ["home", "m-f", "c-k", "home", "c-y"], " two|one"),
        ("one\ntwo", ["c-u", "c-u"], "one|"),
        ("one two", ["c-w", "c-w", "c-_"], "one |"),
        ("東京都\nabcd", ["up"], "東京|都\nabcd"),
        ("", ["backspace", "delete", "m-b", "m-f", "c-k", "c-u", "c-w", "up"], "|"),
    ],
)
def test_editing_keys(text, names, result):
    assert after(text, *names) == result


def test_a_long_pastes_label_is_deleted_whole():
    editor = Editor("a")
    editor.paste("x" * 5000)
    assert (editor.text, editor.value) == ("a[Pasted #1, 5,000 characters]", "a" + "x" * 5000)
    editor.press(Key("backspace"))
    assert editor.value == "a"


def test_the_box_always_fits_and_shows_all_its_text():
    chance = random.Random(8)
    texts = ["a", "word ", "東", "e\u0301", "\t", "\n", "👍🏽", "\u200b"]
    names = ["left", "right", "up", "down", "backspace", "delete", "m-b", "m-d", "home", "c-y"]
    for _ in range(40):
        editor, width = Editor(), chance.randint(6, 30)
        for _ in range(60):
            typed = Key("text", chance.choice(texts))
            editor.press(typed if chance.random() < 0.7 else Key(chance.choice(names)))
            frame = editor.render(width, 1000)
            assert all(cell_len(row.plain) < width for row in frame.rows)
            assert frame.cursor[1] <= frame.rows[frame.cursor[0]].cell_len
            shown = "".join(row.plain for row in frame.rows)
            assert shown == editor.text.replace("\n", "").replace("\t", "    ")


def test_history_survives_a_torn_line_and_keeps_each_entry_once(project):
    first = History(project)
    for text in ("one", "two\nlines", "one"):
        first.add(text)
    with first.path.open("ab") as file:
        file.write(b'\n\xff\n{"version":1,"te')
    History(project).add("three")
    assert History(project).entries == ["two\nlines", "one", "three"]


def test_the_history_file_stays_bounded(project):
    history = History(project)
    for number in range(130):
        history.add(f"{number} " + "x" * 19_000)
    assert history.path.stat().st_size <= 2 * MAX_READ_BYTES
    assert History(project).entries[-40:] == history.entries[-40:]


def test_a_newer_history_is_left_untouched(project):
    history = History(project)
    history.path.parent.mkdir(parents=True)
    history.path.write_text(stored := '{"version": 2, "text": "later"}')
    history.add("now")
    assert (history.entries, history.path.read_text()) == (["now"], stored)


def test_matching_prefers_the_start_of_a_name():
    paths = ["docs/restart.md", "s/t/a/r.py", "src/Start.py", "stop.py", "a]^.txt"]
    assert fuzzy("star", paths, 9) == ["src/Start.py", "docs/restart.md", "s/t/a/r.py"]
    assert fuzzy("]^", paths, 9) == ["a]^.txt"]
    assert fuzzy("a" * 50 + "b", ["a" * 5000], 9) == []
