import errno
import os
import random

import pytest

from treadle.coder.files import changes
from treadle.coder.patch_format import patch_in_command, patch_paths


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def update(*lines):
    return patch("*** Update File: f", *lines)


async def test_one_patch_adds_changes_moves_and_deletes_with_no_read(agent):
    agent.put("a.py", "x = 1\ny = 2\n")
    agent.put("run.sh", "echo old\n").chmod(0o755)
    agent.put("gone.bin", b"\0\1\2")
    output = await agent(
        "apply_patch",
        patch=patch(
            *("*** Add File: new/b.txt", "+one", "+", "+two", ""),
            *("*** Update File: a.py", "@@", " x = 1", "-y = 2", "+y = 3"),
            *("*** Update File: run.sh", "*** Move to: bin/run.sh", "-echo old", "+echo new"),
            "*** Delete File: gone.bin",
        ),
    )
    files = {str(p.relative_to(agent.root)): p for p in agent.root.rglob("*") if p.is_file()}
    assert {name: path.read_text() for name, path in files.items()} == {
        "new/b.txt": "one\n\ntwo\n",
        "a.py": "x = 1\ny = 3\n",
        "bin/run.sh": "echo new\n",
    }
    assert files["bin/run.sh"].stat().st_mode & 0o777 == 0o755
    assert "Moved run.sh to bin/run.sh." in output.text and "+y = 3" in output.details["diff"]


CLASSES = "class A:\n    def f(self):\n        x\nclass B:\n    def f(self):\n        x\n"


@pytest.mark.parametrize(
    ("before", "lines", "after"),
    [
        (
            CLASSES,
            ["@@ class B:", "@@     def f(self):", "-        x", "+y"],
            CLASSES[:-10] + "y\n",
        ),
        (CLASSES, ["@@ class B", "-        x", "+y"], CLASSES[:-10] + "y\n"),
        ("a\nb\nc\n", ["@@ a", " a", "-b", "+B", "@@ a", "-c", "+C"], "a\nB\nC\n"),
        ("x\nx\nx\n", ["-x", "+1", "@@", "-x", "+2"], "1\n2\nx\n"),
        ("x\nx\n", ["-x", "+y", "*** End of File"], "x\ny\n"),
        ("a\nb\n", ["@@ a", "+c"], "a\nb\nc\n"),
        ("a\nb", ["+c"], "a\nb\nc"),
        ("", ["+c"], "c\n"),
        ("a\nb\n", ["-b", "+c", " "], "a\nc\n"),
        ("a\n\nb\n", ["@@ -1,3 +1,3 @@", " a", "", "-b", "+c"], "a\n\nc\n"),
        ("\ta  \n\tb\n", ["     a", "-b", "+\tc"], "\ta  \n\tc\n"),
        ("it\u2019s \u2013 a\nb\n", [" it's - a", "-b", "+c"], "it\u2019s \u2013 a\nc\n"),
        ("a\r\nb\nc\r\n", [" a", " b", "-c", "+d", "+e"], "a\r\nb\nd\r\ne\r\n"),
        ("a\rb\r", [" a", "+x"], "a\rx\rb\r"),
        ("*** Add File: x\nb\n", [" *** Add File: x", "-b"], "*** Add File: x\n"),
    ],
)
async def test_chunks_land_where_they_were_meant_and_keep_the_rest(agent, before, lines, after):
    path = agent.put("f", before)
    await agent.ok("apply_patch", patch=update(*lines))
    assert path.read_bytes() == after.encode()


@pytest.mark.parametrize("seed", range(10))
async def test_a_random_patch_gives_the_intended_bytes(agent, seed):
    chance = random.Random(seed)
    newline = chance.choice(["\n", "\r\n"])
    encoding = chance.choice(["utf-8", "utf-8-sig", "utf-16", "latin-1"])
    old = [f"grün {number}" for number in range(30)]
    new, lines = [], []
    for line in old:
        sign = chance.choice("  -")
        added = [f"neu {len(new)}"] * chance.randrange(2)
        lines += ["@@"] * (chance.random() < 0.3) + [sign + line, *(f"+{each}" for each in added)]
        new += [line] * (sign == " ") + added
    path = agent.put("f", "".join(line + newline for line in old).encode(encoding))
    await agent.ok("apply_patch", patch=update(*lines))
    assert path.read_bytes() == "".join(line + newline for line in new).encode(encoding)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (update("-a", "+b", "*** Update File: g", "-wrong", "+c"), "In g: A chunk's old lines"),
        (update("@@ def absent():", "-a"), "The line after @@"),
        (update("-z", "@@", "-a"), "from top to bottom"),
        (update("-a", "stray"), "Line 4 of the patch"),
        (update(), "no change for f"),
        (update("-a", "+b").removesuffix("*** End Patch"), "ends with"),
        ("--- a/f\n+++ b/f\n", "starts with"),
        (patch(), "names no file"),
        (update("-a", "*** Add File: g", "+new"), "you have not read it"),
        (update("*** Move to: g"), "g exists"),
        (update("-a", "*** Delete File: link"), "symbolic link"),
        (update("-a", "*** Delete File: absent"), "does not exist"),
        (update("-a", "*** Add File: .git/config", "+x"), "protected"),
        (update("-a", "*** Update File: k.secret", "-k"), "Denied"),
    ],
)
async def test_a_patch_that_fails_anywhere_changes_nothing(agent, text, reason):
    files = {agent.put(name, "a\nz\n") for name in ("f", "g", "k.secret")}
    (agent.root / "link").symlink_to("g")
    assert reason in await agent.fails("apply_patch", patch=text)
    assert {path.read_text() for path in files} == {"a\nz\n"}


async def test_a_failure_to_save_one_file_puts_the_others_back(agent, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(changes, "create", full)
    paths = [agent.put("f", "a\n"), agent.put("g", "a\n")]
    text = update("-a", "+b", "*** Delete File: g", "*** Add File: h", "+c")
    assert "No space left on device. No file was" in await agent.fails("apply_patch", patch=text)
    assert [path.read_text() for path in paths] == ["a\n", "a\n"]


def test_only_a_command_that_is_nothing_but_a_patch_is_taken_as_one():
    text = update("*** Move to: /abs/g", "-a")
    heredoc = f"apply_patch <<'EOF'\n{text}\nEOF\n"
    assert patch_in_command(heredoc) == text
    inside = patch_in_command(f"cd 'my dir' && {heredoc}", "sub")
    assert patch_paths({"patch": inside}) == ["sub/my dir/f", "/abs/g"]
    for command in (f"{heredoc}make", f"rm x; {heredoc}", f"cd $(id) && {heredoc}", heredoc * 2):
        assert patch_in_command(command) is None
