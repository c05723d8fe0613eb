import random
import subprocess

import pytest

from treadle.coder import diff
from treadle.coder.files import preview
from treadle.coder.files.document import Document, decode, legible
from treadle.coder.files.editing import edited, rewritten
from treadle.llm.messages import ToolUse
from treadle.tools import ToolError

EDITS = {
    "mixed endings": (
        b"red\r\ngreen\r\nblue\n",
        "red\ngreen",
        "red\nlime",
        b"red\r\nlime\r\nblue\n",
    ),
    "kept lines keep endings": (b"a\r\nb\nc\r\n", "a\nb\nc", "x\na\nb\nc", b"x\r\na\r\nb\nc\r\n"),
    "new lines follow their line": (b"a\nb\r\nc\n", "b", "b\nx", b"a\nb\r\nx\r\nc\n"),
    "no final newline": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "a deleted line": (b"a\r\nb\r\nc\n", "\nb", "", b"a\r\nc\n"),
    "old Mac endings": (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
    "CRLF sent for a CRLF file": (b"a\r\nb\r\n", "a\nb", "x\r\ny", b"x\r\ny\r\n"),
    "CRLF sent for an LF file": (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
    "endings changed on purpose": (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
    "Latin-1": (b"# gr\xfcn\nsize = 3\n", "3", "4", b"# gr\xfcn\nsize = 4\n"),
    "bytes that cp1252 lacks": (b"\x81 \xe9 3\n", "3", "4", b"\x81 \xe9 4\n"),
    "a quoted bad byte": (b"\xc3\xa9 \xff 3", "\ufffd 3", "\ufffd 4", b"\xc3\xa9 \xff 4"),
    "a declared encoding": (b"# coding: latin-1\nx", "x", "é", b"# coding: latin-1\n\xe9"),
    "a byte order mark": (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
    "backslashes": ("a", "a", r"\1 \g<0> $&", r"\1 \g<0> $&"),
    "spaces for a tab": ("all:\n\techo hi\n", "    echo hi", "    echo yo", "all:\n\techo yo\n"),
    "a deeper level in tabs": (
        "f {\n\ta\n}",
        "    a",
        "    if {\n        a\n    }",
        "f {\n\tif {\n\t\ta\n\t}\n}",
    ),
    "tabs for spaces": ("f:\n  a\n", "\ta\n", "\ta\n\t\tb\n", "f:\n  a\n    b\n"),
    "a block without its margin": (
        "  if a:\n    b\n",
        "if a:\n  b",
        "if a:\n  c\nd",
        "  if a:\n    c\n  d\n",
    ),
    "a first line without its margin": (
        "\tif a:\n\t\tb\n",
        "if a:\n        b",
        "if a:\n        c\n    d",
        "\tif a:\n\t\tc\n\td\n",
    ),
    "trailing blanks": ("a  \n \nb\r\nc\n", "a\n\nb\n", "a\n\nx\n", "a  \n \nx\r\nc\n"),
    "a curly quote": (
        "l\u2019eau est froide",
        "l'eau est froide",
        "l'eau est chaude",
        "l\u2019eau est chaude",
    ),
    "only the quote": ("l\u2019eau", "l\u2019eau", "l'eau", "l'eau"),
    "exact before tolerant": ("l\u2019eau l'eau", "l'eau", "vin", "l\u2019eau vin"),
    "quotes and tabs": ("\tsay(“a”)\n", '  say("a")', '  tell("a")', "\ttell(“a”)\n"),
    "decomposed accents": ("cafe\u0301 1", "café 1", "café 2", "cafe\u0301 2"),
}


@pytest.mark.parametrize(("before", "old", "new", "after"), EDITS.values(), ids=EDITS)
async def test_an_edit_changes_only_what_was_asked(agent, before, old, new, after):
    output, data = await agent.change(before, old_string=old, new_string=new)
    assert not output.is_error, output.text
    assert data == (after if isinstance(after, bytes) else after.encode())


REFUSALS = {
    "unencodable": (b"gr\xfcn 3", "3", "東", "cannot hold '東'"),
    "several": ("x\ny\nx\n", "x", "z", "2 places, at lines 1, 3"),
    "overlapping": ("aaa", "aa", "b", "2 places"),
    "several near": ("\tx\n\t\tx\n", "  x", "  y", "nearly matches in 2 places, at lines 1, 2"),
    "empty": ("a", "", "b", "empty"),
    "same": ("a", "a", "a", "the same"),
    "already so": ("l\u2019eau", "l'eau", "l\u2019eau", "changes nothing"),
    "only blanks": ("a\tb", "  ", " ", "not in the file"),
    "other nesting": ("if a:\n  b\nc\n", "if a:\n  b\n  c", "if a:\n  b\n  d", "2|··b\n3|c"),
    "a near line": ("x\n\ttotal = sum(a) \n", "total = sum(b)", "y", "2|→total = sum(a)·"),
    "line numbers": ("abc\n", "1|abc", "x", "NUMBER|"),
    "done before": ("the new sentence", "qqq", "the new sentence", "already there, at line 1"),
}


@pytest.mark.parametrize(("before", "old", "new", "reason"), REFUSALS.values(), ids=REFUSALS)
async def test_a_refused_edit_says_why_and_changes_nothing(agent, before, old, new, reason):
    output, data = await agent.change(before, old_string=old, new_string=new)
    assert output.is_error
    assert reason in output.text
    assert data == (before if isinstance(before, bytes) else before.encode())


async def test_a_tolerant_match_is_reported(agent):
    output, _ = await agent.change("\ta\n", old_string="  a", new_string="  b")
    assert "differed in whitespace" in output.text


async def test_replace_all_is_exact_and_each_place_keeps_its_endings(agent):
    arguments = {"old_string": "x", "new_string": "y\nz", "replace_all": True}
    output, data = await agent.change(b"x\r\nx\n", **arguments)
    assert (output.text, data) == ("Edited f in 2 places, at lines 1, 2.", b"y\r\nz\r\ny\nz\n")
    output, _ = await agent.change("\tx\n\tx\n", **arguments | {"old_string": "  x"})
    assert output.is_error


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"a\r\nb\nc\r\n", "a\nb\nx\nc\n", b"a\r\nb\nx\nc\r\n"),
        (b"\xef\xbb\xbfa\n", "\ufeffb\n", b"\xef\xbb\xbfb\n"),
        (b"\xc3\xa9\xc3\xa9 \xff\n", "new\néé \ufffd\n", b"new\n\xc3\xa9\xc3\xa9 \xff\n"),
        (b"a\nb\n", "a\r\nb\r\n", b"a\r\nb\r\n"),
        (b"a\r\n", "", b""),
    ],
)
async def test_write_keeps_the_form_of_the_file_it_replaces(agent, before, content, after):
    assert (await agent.change(before, "write", content=content))[1] == after


async def test_a_preview_is_the_diff_that_the_call_then_makes(agent):
    path, workspace = agent.put("f", "a\nb"), agent.session.workspace
    arguments = {"path": "f", "old_string": "b", "new_string": "c\n"}
    diff = await preview(ToolUse("", "edit", arguments), workspace)
    assert diff == "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n\\ No newline at end of file\n+c\n"
    assert path.read_text() == "a\nb"
    await agent.ok("read", path="f")
    assert (await agent("edit", **arguments)).details == {"diff": diff, "path": "f"}
    for name, given in [("edit", arguments), ("edit", {"path": 3}), ("read", {"path": "f"})]:
        assert await preview(ToolUse("", name, given), workspace) is None


@pytest.mark.parametrize("exact_pairs", [0, 250_000])
def test_git_applies_every_diff(tmp_path, monkeypatch, exact_pairs):
    monkeypatch.setattr(diff, "_PAIRS_PER_GAP", exact_pairs)
    rng, patch, wanted = random.Random(2), "", {}
    for name in map(str, range(100)):
        lines = [f"{rng.randrange(12)}\x0c\n" for _ in range(rng.randrange(40))]
        before = "".join(lines) + rng.choice(["", "end"])
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randrange(3)] = ["new\n"] * rng.randrange(3)
        wanted[name] = "".join(lines) + rng.choice(["", "end"])
        (tmp_path / name).write_text(before)
        patch += diff.unified_diff(before, wanted[name], name) if before != wanted[name] else ""
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path, check=True)
    assert {name: (tmp_path / name).read_text() for name in wanted} == wanted


def test_any_bytes_that_decode_encode_back_to_themselves():
    rng, decoded = random.Random(3), 0
    starts = [b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\xff\xfe\0\0", b"# coding: cp932\n"]
    pieces = [b"a", b"\r\n", b"a\0", b"\xed\xa0\x80", b"\0\xd8", b"\x87\x90", "東京".encode()]
    for _ in range(3000):
        parts = [rng.choice([*pieces, rng.randbytes(2)]) for _ in range(rng.randrange(8))]
        data = rng.choice(starts) + b"".join(parts)
        if document := decode(data):
            decoded += 1
            assert document.encode(document.text) == data
            assert rewritten(document, legible(document.view)).endswith(document.text[-1:])
    assert decoded > 1000


def test_an_exact_edit_leaves_every_byte_around_it():
    rng = random.Random(4)
    words = ["a", " ", "\t", "é", "\u2019", "\u2028", "\n", "\r\n", "\n\n"]
    for _ in range(1500):
        head, middle, tail, new = ("".join(rng.choices(words, k=rng.randrange(9))) for _ in "1234")
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
        document = decode(f"{head}<{middle}>{tail}".encode(encoding))
        old, new = (text.replace("\r\n", "\n") for text in (f"<{middle}>", f"[{new}]"))
        result = document.encode(edited(document, old, new, False)[0]).decode(encoding)
        assert result.startswith(head + "[") and result.endswith("]" + tail)
        assert result[len(head) : len(result) - len(tail)].replace("\r\n", "\n") == new
        if "\n" in (original := document.text) and original.count("\n") == original.count("\r\n"):
            assert result.count("\n") == result.count("\r\n")
        assert rewritten(document, document.view) == document.text


def test_an_edit_in_another_indentation_lands_as_if_it_had_the_files_own():
    rng = random.Random(5)

    def render(lines, unit, quote="'", ending="\n"):
        return "".join(f"{unit * depth}f({quote}{word}{quote}){ending}" for depth, word in lines)

    for _ in range(1000):
        own, sent = rng.sample(["\t", "  ", "    "], 2)
        style = (own, "'", rng.choice(["\n", "\r\n"]))
        lines = [(rng.randint(1, 3), f"w{n}") for n in range(8)]
        start = rng.randrange(6)
        old = [(1, "first"), (2, "second"), *lines[start : start + rng.randrange(3)]]
        new = [line for line in old if rng.random() < 0.7]
        new.insert(rng.randint(0, len(new)), (rng.randint(0, 4), "added"))
        head, tail = lines[:start], [(1, "tail")]
        document = Document(render(head + old + tail, *style))
        text, _ = edited(document, render(old, sent), render(new, sent), False)
        assert text == render(head + new + tail, *style)


def test_a_tolerant_edit_never_changes_words_that_it_was_not_given():
    rng, applied = random.Random(6), 0
    blanks = ["", " ", "  ", "\t", "\n", "\n\t", " \n  ", "\u00a0", "\n\n"]

    def spaced(words):
        return "".join(rng.choice(blanks[1:]) + word for word in words) + rng.choice(blanks)

    for _ in range(6000):
        document = Document("A" + spaced("BC") + "\nD")
        old, new = spaced("BC"[: rng.randint(1, 2)]), spaced("BX")
        try:
            text, _ = edited(document, old, new, False)
        except ToolError:
            continue
        applied += 1
        assert "".join(text.split()) == ("ABXD" if "C" in old else "ABXCD")
    assert applied > 300
