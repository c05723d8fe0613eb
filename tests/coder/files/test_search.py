import asyncio
import os
import random

import pytest

from tests.support.command import git
from treadle.coder.files import list_files, scanner, search


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(search, "SECOND_LOOK_SECONDS", 60)


@pytest.fixture(params=["ripgrep", "plain"])
def engine(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(scanner, "find_ripgrep", lambda: None)
    elif not scanner.find_ripgrep():
        pytest.skip("there is no ripgrep for this platform")


async def names(agent, pattern, **arguments):
    return sorted((await agent.ok("glob", pattern=pattern, **arguments)).split("\n"))


@pytest.mark.parametrize("in_git", [True, False])
async def test_ignore_files_count_in_and_outside_git_and_dot_files_show(agent, engine, in_git):
    (agent.root.parent / ".gitignore").write_text("*\n")  # not the project's
    if in_git:
        git(agent.root, "init", "-q")
    agent.put(".gitignore", "build/\r\n*.log\r\n!keep.log\r\n/top.py\r\n")
    agent.put("src/.ignore", "gen.py\n")
    shown = [".github/ci.yml", "keep.log", "src/top.py"]
    for name in [*shown, "build/a.py", "a.log", "top.py", "src/gen.py", "x/.git/HEAD", "k.secret"]:
        agent.put(name, "ref\n")
    assert await agent.ok("grep", pattern="^ref") == "\n".join(f"{n}:1:ref" for n in shown)
    assert await names(agent, "*.{py,log,secret}") == ["keep.log", "src/top.py"]
    assert await names(agent, "*", path="build") == ["build/a.py"]


async def test_a_subfolder_obeys_the_projects_ignore_file(agent, engine):
    agent.put(".gitignore", "/src/*.log\n")
    agent.put("src/a.log")
    agent.put("src/a.py")
    assert await names(agent, "*", path="src") == ["src/a.py"]
    assert await list_files(agent.root) == [".gitignore", "src/a.py"]


async def test_both_scanners_ignore_what_git_ignores(agent, engine):
    rng = random.Random(7)
    git(agent.root, "init", "-q")
    rules = ["a", "/a", "b/", "*.c", "!*.c", "a/*", "!a/b", "**/b/x.c", "a/**", "[!a]", "?.d", "#a"]
    for case in range(40):
        agent.put(f"{case}/.gitignore", "\n".join(rng.sample(rules, 3)))
        for _ in range(6):
            folders = rng.choices("ab", k=rng.randrange(3))
            agent.put("/".join([str(case), *folders, rng.choice(["x.c", "y.d", "z"])]))
    expected = git(agent.root, "ls-files", "--others", "--exclude-standard").split("\n")
    assert await list_files(agent.root) == sorted(expected)


async def test_grep_finds_text_in_awkward_files(agent, engine):
    agent.put("app.min.js", "é" * 200_000 + "NEEDLE" + "q" * 200_000)
    agent.put("binary", b"\0NEEDLE")
    agent.put("crlf", b"x\r\nNEEDLE\r\n")
    agent.put("latin", b"gr\xfcn NEEDLE\n")
    agent.put("wide", "NEEDLE é\n".encode("utf-16"))
    os.mkfifo(agent.root / "pipe")
    long, *rest = (await agent.ok("grep", pattern="needle", ignore_case=True)).split("\n")
    assert long == f"app.min.js:1:[column 199941]...{'é' * 60}NEEDLE{'q' * 114}..."
    assert rest == ["crlf:2:NEEDLE", "latin:1:grün NEEDLE", "wide:1:NEEDLE é"]
    assert await agent.ok("grep", pattern="NEEDLE$", glob="crlf") == "crlf:2:NEEDLE"
    assert "pipe" in await agent.fails("grep", pattern="x", path="pipe")


async def test_a_file_that_turns_binary_does_not_hide_later_hits(agent):
    for n in range(4):
        agent.put(f"{n}.dat", b"hit\n" + b"x\n" * 100_000 + b"\0")
        agent.put(f"{n}.txt", "hit\n")
    rows = (await agent.ok("grep", pattern="hit")).split("\n")
    assert [row for row in rows if ".dat:1:hit" not in row] == [f"{n}.txt:1:hit" for n in range(4)]


async def test_a_pattern_is_never_an_option_and_a_bad_one_is_explained(agent, engine):
    agent.put("f", "--files\n")
    assert await agent.ok("grep", pattern="--files") == "f:1:--files"
    assert "regex parse error" in await agent.fails("grep", pattern="f(")


async def test_the_users_ripgrep_configuration_is_ignored(agent, home, monkeypatch):
    (home / "rgrc").write_text("--invert-match\n")
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(home / "rgrc"))
    agent.put("f", "yes\nno\n")
    assert await agent.ok("grep", pattern="yes") == "f:1:yes"


async def test_glob_patterns(agent):
    files = ["a.py", "src/[id].py", "src/b.py", "src/deep/c.ts"]
    for name in files:
        agent.put(name, "x")
    cases = {
        "*.py": files[:3],
        "./*.py": files[:1],
        "src/*.py": files[1:3],
        "*/*.py": files[1:3],
        "src/": files[1:],
        "**/*.{ts,js}": files[3:],
        "[ab].py": ["a.py", "src/b.py"],
        r"src/\[id\].py": ["src/[id].py"],
        "!*.py": files[3:],
        f"{agent.root}/src/**/c.*": files[3:],
    }
    assert {pattern: await names(agent, pattern) for pattern in cases} == cases
    for pattern, expected in cases.items():
        found = await agent.ok("grep", pattern="x", glob=pattern, output="files")
        assert found.split("\n") == expected
    assert await names(agent, "src/b.*", path="src") == ["src/b.py"]
    assert "No files match" in await agent.ok("glob", pattern="*.go")
    for pattern, reason in {"../*": "relative", "a" * 5000: "4,096", "{a,b}" * 9: "100"}.items():
        assert reason in await agent.fails("glob", pattern=pattern)
    assert "Did you mean src?" in await agent.fails("glob", pattern="*", path="srcs")


async def test_output_is_bounded_and_glob_lists_the_newest(agent, monkeypatch):
    monkeypatch.setattr(search, "MAX_PATHS", 2)
    for n in range(5):
        os.utime(agent.put(f"f{n}", "hit\n" * 100_000), (n, n))
    assert (await agent.ok("glob", pattern="*")).startswith("f4\nf3\n[2 shown; there are 5 in all.")
    assert (await agent.ok("grep", pattern="hit")).split("\n")[300].startswith("[300 shown;")
    agent.put("long", ("w" * 390 + "\n") * 200)
    text = await agent.ok("grep", pattern="w")
    assert len(text) < 30_100 and "200 in all" in text


async def test_a_runaway_pattern_is_stopped(agent, monkeypatch):
    monkeypatch.setattr(scanner, "find_ripgrep", lambda: None)
    monkeypatch.setattr("treadle.coder.search_query.MAX_SECONDS", 1)
    agent.put("f", "a" * 60 + "!")
    assert "Stopped after 1 s" in await agent.ok("grep", pattern="(a+)+$")


async def test_cancelling_a_search_ends_its_process(agent, tmp_path, monkeypatch):
    slow, record = tmp_path / "rg", tmp_path / "pid"
    slow.write_text(f"#!/bin/sh\necho $$ > {record}.new; mv {record}.new {record}; exec sleep 99\n")
    slow.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    running = asyncio.create_task(agent("grep", pattern="x"))
    while not record.exists():
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    with pytest.raises(ProcessLookupError):
        os.kill(int(record.read_text()), 0)


async def test_grep_gives_context_names_counts_and_a_limit(agent, engine):
    agent.put("a", "1\nhit\n3\n4\n5\n6\nhit\n")
    agent.put("b", "hit\r\n2-2\r\n")
    assert (await agent.ok("grep", pattern="hit", context=1)).split("\n") == [
        *("a-1-1", "a:2:hit", "a-3-3", "--", "a-6-6", "a:7:hit", "--", "b:1:hit", "b-2-2-2")
    ]
    assert await agent.ok("grep", pattern="4", after=1) == "a:4:4\na-5-5"
    assert await agent.ok("grep", pattern="hit", output="files") == "a\nb"
    assert await agent.ok("grep", pattern="hit", output="count") == "a:2\nb:1\n[3 in 2 files.]"
    limited = await agent.ok("grep", pattern="hit", limit=1, context=1)
    assert limited.startswith("a-1-1\na:2:hit\na-3-3\n[1 shown; there are 3 in all.")


@pytest.mark.parametrize("pattern", [r"def f\(\n\s+x", r"(?s)def f.*?x", r"f\([\s\S]*?x"])
async def test_a_pattern_may_span_lines(agent, engine, pattern):
    agent.put("a", "top\r\ndef f(\r\n  x)\r\n")
    assert await agent.ok("grep", pattern=pattern) == "a:2:def f(\na:3:  x)"


async def test_look_around_and_an_unescaped_bracket_still_find_their_lines(agent, engine):
    agent.put("a", "total(x)\ntotals\n")
    assert await agent.ok("grep", pattern="total(?!s)") == "a:1:total(x)"
    assert (await agent.ok("grep", pattern="total(")).startswith("a:1:total(x)\n[The pattern is")


@pytest.mark.parametrize("folder", [".venv", ".venv/lib", "gen", "gen/lib"])
async def test_an_ignored_folder_is_searched_when_it_is_named(agent, engine, folder):
    git(agent.root, "init", "-q")
    agent.put(".gitignore", "gen/**\n!gen/keep.py\n")
    agent.put(".venv/.gitignore", "*\n")
    agent.put("gen/keep.py", "other\n")
    file = f"{folder.partition('/')[0]}/lib/a.py"
    agent.put(file, "ref\n")
    assert await agent.ok("grep", pattern="ref", path=folder) == f"{file}:1:ref"
    assert await agent.ok("grep", pattern="ref", glob=f"{folder}/**") == f"{file}:1:ref"
    assert file in await names(agent, "*.py", path=folder)
    assert await names(agent, f"{folder}/**/a.py") == [file]


async def test_links_are_followed_when_named_but_never_to_what_may_not_be_read(agent, engine):
    agent.put("real/a.py", "ref\n")
    agent.put("real/k.secret", "ref hidden\n")
    (agent.root / "link").symlink_to("real")
    (agent.root / "real/alias.txt").symlink_to("k.secret")
    (agent.root / "real/loop").symlink_to(".")
    assert await names(agent, "link/*.py") == ["link/a.py"]
    assert "linked ones: link/a.py" in await agent.ok("glob", pattern="**/link/a.py")
    assert await agent.ok("grep", pattern="hidden", path="real") == "No matches."


async def test_a_miss_gives_its_true_reason(agent, engine):
    agent.put(".gitignore", "*.log\n")
    agent.put("run.log", "ref\n")
    agent.put("src/Main.py", "a\n")
    agent.put("blob", b"\0\1\2ref")
    reasons = {
        "ignored or linked files: run.log": await agent.ok("grep", pattern="ref"),
        "no file fits the glob": await agent.ok("grep", pattern="a", glob="*.go"),
        "blob is a binary file": await agent.ok("grep", pattern="ref", path="blob"),
        "literal bar": await agent.ok("grep", pattern=r"a\|b"),
        "ignored or linked ones: run.log": await agent.ok("glob", pattern="*.log"),
        "only folders: src": await agent.ok("glob", pattern="src"),
        "another case: src/Main.py": await agent.ok("glob", pattern="main.py"),
    }
    assert {reason: text for reason, text in reasons.items() if reason not in text} == {}
    assert await agent.ok("glob", pattern="*.go") == "No files match."


async def test_the_names_that_real_projects_have_are_found(agent, engine):
    files = {
        "app/[slug]/*.tsx": "app/[slug]/page.tsx",
        "app/(shop)/[...all]/x.tsx": "app/(shop)/[...all]/x.tsx",
        "{{cookiecutter.name}}/*.cfg": "{{cookiecutter.name}}/setup.cfg",
        "caf\u00e9.*": "cafe\u0301.txt",
        "*9.41 AM.png": "Screenshot 9.41\u202fAM.png",
        "?.md": "\u6587.md",
        "src/**.c": "src/deep/x.c",
        "*.h,*.hpp": "y.hpp",
    }
    for name in files.values():
        agent.put(name)
    assert {pattern: await agent.ok("glob", pattern=pattern) for pattern in files} == files


@pytest.mark.timeout(60)
async def test_no_glob_backtracks_for_ever(agent):
    agent.put("a/" * 60 + "a" * 200)
    for pattern in ("*a" * 30 + "*?b", "**/a/" * 30 + "b"):
        assert await agent.ok("glob", pattern=pattern) == "No files match."
