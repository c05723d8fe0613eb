import os
import random
import subprocess

import pytest

from treadle.coder.globs import Rules

NAMES = ["a", "b", "ab", "a.c", "B", "#", "!", "a ", "*", "[", "]", "-", "é"]
PIECES = [*NAMES, "*", "*", "?", "/", "/", "/**/", "[ab]", "[!a]", "[a-c]", "[c-a]", "[]]", "[a-]"]
PIECES += ["[[:upper:]]", "[[:no:]]", "\\*", "\\ ", "\\", "\\#", "\\!", " "]


def random_line(rng):
    body = "".join(rng.choices(PIECES, k=rng.randint(1, 3)))
    if "**" in body.replace("/**/", ""):  # git itself treats these unevenly
        return ""
    return rng.choice(["", "", "!", "/", "**/"]) + body + rng.choice(["", "", "/", "/**", "\r"])


def visible_files(folder, prefix, rules):
    if (folder / ".gitignore").exists():
        rules = rules.adding(prefix, (folder / ".gitignore").read_bytes())
    for path in folder.iterdir():
        name = os.fsencode(path.name)
        if name != b".git" and not rules.excludes(prefix, name, path.is_dir()):
            if path.is_dir():
                yield from visible_files(path, prefix + name + b"/", rules)
            else:
                yield prefix + name


@pytest.mark.parametrize("seed", range(2))
def test_the_rules_agree_with_git(tmp_path, seed):
    rng = random.Random(seed)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for folder in ("", "a", "a/b", "a/b/ab", "B"):
        (tmp_path / folder).mkdir(exist_ok=True)
    for folder in ("", "a", "a/b", "a/b/ab", "B"):
        for name in NAMES:
            (tmp_path / folder / name).touch()
    for _ in range(100):
        texts = ["\n".join(random_line(rng) for _ in range(rng.randint(1, 5))) for _ in range(2)]
        for folder, text in zip(("", "a"), texts, strict=True):
            (tmp_path / folder / ".gitignore").write_bytes(text.encode())
        command = ["git", "ls-files", "-zo", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=tmp_path).split(b"\0")[:-1]
        assert set(visible_files(tmp_path, b"", Rules())) == set(listed), texts


def test_a_byte_order_mark_and_windows_line_ends_are_no_part_of_a_pattern():
    rules = Rules().adding(b"", b"\xef\xbb\xbfa\r\nb\r\n")
    assert [rules.excludes(b"", name, False) for name in (b"a", b"b", b"c")] == [True, True, False]


def test_a_pattern_of_many_stars_ends():
    assert not Rules().adding(b"", b"*a" * 40 + b"*b").excludes(b"", b"a" * 250, False)
    assert not Rules().adding(b"", b"**/" * 40 + b"b").excludes(b"a/" * 50, b"a", False)
