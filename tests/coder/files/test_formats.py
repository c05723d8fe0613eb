"""Notebooks, PDFs, folders, and the syntax of what is written."""

import json

import pytest

from tests.support.pdf import make_pdf
from tests.support.sessions import outputs, scripted_session, write
from treadle.testing import ScriptedProvider, call


def notebook(*sources):
    plot = {"output_type": "display_data", "metadata": {}, "data": {"image/png": "QUJD" * 5000}}
    printed = {"output_type": "stream", "name": "stdout", "text": ["x = 1\n"]}
    cells = [
        {
            "cell_type": "code",
            "execution_count": 1,
            "id": f"c{number}",
            "metadata": {"scale": 1e-07},
            "outputs": [printed, plot],
            "source": source.splitlines(keepends=True),
        }
        for number, source in enumerate(sources)
    ]
    return {"cells": cells, "metadata": {"é": 1}, "nbformat": 4, "nbformat_minor": 5}


def sources(path):
    return ["".join(cell["source"]) for cell in json.loads(path.read_text())["cells"]]


async def test_a_notebook_is_shown_as_cells_without_its_pictures(agent):
    agent.put("n.ipynb", json.dumps(notebook(*["import a\nplot()"] * 40)))
    text = await agent.ok("read", path="n.ipynb")
    assert "1|[cell 1: code]\n2|import a\n3|plot()\n4|[output]\n5|x = 1\n6|(image/png" in text
    assert "[cell 40: code]" in text and "QUJD" not in text


@pytest.mark.parametrize("layout", [{"indent": 1}, {"indent": 2}, {}])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_an_edit_of_a_cell_changes_only_that_source(agent, layout, newline):
    def saved(*cells):
        return json.dumps(notebook(*cells), **layout).replace("\n", newline).encode()

    path = agent.put("n.ipynb", saved("x = 1\n", "[output]\n[cell 1: raw]"))
    await agent.ok("edit", path="n.ipynb", old_string="x = 1", new_string='x = "a\\b"\ny = 2')
    assert path.read_bytes() == saved('x = "a\\b"\ny = 2\n', "[output]\n[cell 1: raw]")


async def test_cells_can_be_added_removed_and_patched_but_outputs_cannot(agent):
    path = agent.put("n.ipynb", json.dumps(notebook("a()", "b()"), indent=1))
    edits = [
        {"old_string": "[cell 1: code]\na()\n", "new_string": ""},
        {"old_string": "b()", "new_string": "b()\n[cell: markdown]\n# End"},
    ]
    await agent.ok("edit", path="n.ipynb", edits=edits)
    text = "*** Begin Patch\n*** Update File: n.ipynb\n-b()\n+c()\n*** End Patch"
    await agent.ok("apply_patch", patch=text)
    assert sources(path) == ["c()", "# End"]
    kept, added = json.loads(path.read_text())["cells"]
    assert (kept["id"], len(kept["outputs"])) == ("c1", 2)
    assert sorted(added) == ["cell_type", "id", "metadata", "source"]
    assert "outputs cannot" in await agent.fails(
        "edit", path="n.ipynb", old_string="x = 1", new_string="x = 2"
    )
    await agent.fails("edit", path="n.ipynb", old_string='"nbformat": 4', new_string='"broken')
    await agent.ok("edit", path="n.ipynb", old_string='"c()"', new_string='"d()"')
    assert sources(path)[0] == "d()"


async def test_a_pdf_is_read_by_page(agent):
    agent.put("spec", make_pdf("First page", "", "Third page"))
    assert await agent.ok("read", path="spec", limit=1) == (
        "[Page 1 of 3]\nFirst page\n[Continue with offset=2.]"
    )
    rest = await agent.ok("read", path="spec", offset=2)
    assert "scanned picture" in rest and rest.endswith("[Page 3 of 3]\nThird page")
    assert "last page is 3" in await agent.fails("read", path="spec", offset=4)
    agent.put("cut.pdf", make_pdf("x")[:60])
    assert "damaged" in await agent.fails("read", path="cut.pdf")
    agent.put("locked.pdf", make_pdf("x", password="secret"))
    assert "needs a password" in await agent.fails("read", path="locked.pdf")


async def test_a_folder_is_listed_without_what_may_not_be_read(agent):
    for name in ("src/a.py", "b.txt", "k.secret"):
        agent.put(name)
    (agent.root / "link").symlink_to("src")
    assert await agent.ok("read", path=".") == "b.txt\nlink/ -> src\nsrc/"
    assert (await agent.ok("read", path=".", limit=2)).endswith("of 3. Continue with offset=3.]")


async def test_a_page_fits_a_small_window_and_its_footer_is_true(agent):
    agent.put("big.py", "".join(f"value_{n} = compute({n}, scale=2)\n" for n in range(1, 1817)))
    agent.ctx.provider = ScriptedProvider(context_window=16_000)
    *rows, footer = (await agent.ok("read", path="big.py")).split("\n")
    assert 8000 < len("".join(rows)) < 13_000 and rows[-1].startswith(f"{len(rows)}|")
    assert footer == f"[Lines 1-{len(rows)} of 1816. Continue with offset={len(rows) + 1}.]"


@pytest.mark.parametrize(
    ("real", "typed"),
    [
        ("cafe\u0301/menu.txt", "caf\u00e9/menu.txt"),
        ("Screenshot 9.41\u202fAM.txt", "Screenshot 9.41 AM.txt"),
        ("l\u2019an.txt", "l'an.txt"),
    ],
)
async def test_a_name_typed_plainly_means_its_one_look_alike(project, real, typed):
    path = write(project / real, "old\n")
    calls = [call("read", path=typed), call("write", path=typed, content="new\n")]
    async with scripted_session(project, *calls, mode="yolo") as session:
        await session.prompt("Go")
    assert outputs(session)[0] == "1|old" and path.read_text() == "new\n"
    assert not (project / typed).exists()


@pytest.mark.parametrize(
    ("name", "good", "bad", "said"),
    [
        ("a.py", "def f(x):\n    return (x)\n", "def f(x):\n    return (x\n", "line 2: '(' was"),
        ("b.py", "def f():\n    return 1\n", "def f():\n    pass\nreturn 1\n", "outside function"),
        ("a.json", '{"a": 1}', '{"a": 1,}', "JSON at line 1"),
        ("tsconfig.json", '{"a": "//",\n// note\n}', '{"a": 1\n"b": 2}', "JSON at line 2"),
        ("a.toml", "a = 1\n", "a = 1\na = 2\n", "TOML at line 2"),
        ("a.yml", "a: !Ref b\n---\nc: ${{ d }}\n", "a: 1\n b: 2\n", "YAML at line 2"),
        ("run", "#!/bin/sh\ntouch ran\n", "#!/bin/sh\ntouch ran\nfi\n", "shell at line 3"),
    ],
)
async def test_a_change_that_breaks_the_syntax_says_so(agent, name, good, bad, said):
    assert "Syntax" not in await agent.ok("write", path=name, content=good)
    assert said in await agent.ok("edit", path=name, old_string=good, new_string=bad)
    assert said in await agent.ok("write", path=name, content=bad + "\n")
    # To one who did not break it, it may be a template, or for a newer version of the language.
    other = agent.colleague()
    assert "Syntax" not in await other.ok("edit", path=name, old_string=bad, new_string=bad + "\n")
    assert not (agent.root / "ran").exists()


async def test_several_edits_apply_in_order_or_not_at_all(agent):
    path = agent.put("f", "a\nb\n")
    edits = [{"old_string": "a", "new_string": "c"}, {"old_string": "c\nb", "new_string": "d"}]
    missing = {"old_string": "absent", "new_string": "x"}
    assert "edit 3 failed" in await agent.fails("edit", path="f", edits=[*edits, missing])
    assert path.read_text() == "a\nb\n"
    await agent.ok("edit", path="f", edits=edits)
    assert path.read_text() == "d\n"


async def test_without_a_read_only_one_exact_match_is_applied(agent):
    path = agent.put("f", "\ta = 1\nb\nb\n")
    await agent.fails("edit", path="f", old_string="  a = 1", new_string="  a = 2")
    everywhere = {"old_string": "b", "new_string": "c", "replace_all": True}
    assert "Read it first" in await agent.fails("edit", path="f", **everywhere)
    await agent.ok("edit", path="f", old_string="a = 1", new_string="a = 2")
    assert "Read it first" in await agent.fails("write", path="f", content="x")
    assert path.read_text() == "\ta = 2\nb\nb\n"


@pytest.mark.parametrize(("command", "counts"), [("cat f.txt", True), ("head -1 f.txt", False)])
async def test_a_file_that_a_command_printed_whole_counts_as_seen(project, command, counts):
    path = write(project / "f.txt", "one\ntwo\n")
    calls = [call("bash", command=command), call("write", path="f.txt", content="new")]
    async with scripted_session(project, *calls, mode="yolo") as session:
        await session.prompt("Go")
    assert (path.read_text() == "new") == counts


async def test_an_absurd_path_is_refused_at_once(agent):
    assert "too long" in await agent.fails("write", path="a/" * 3000 + "f", content="x")


async def test_a_notebook_can_be_written_as_it_is_shown(agent):
    await agent.ok("write", path="n.ipynb", content="[cell: markdown]\n# A\n[cell: code]\nx = 1\n")
    await agent.ok("write", path="n.ipynb", content="[cell 2: code]\nx = 2\n")
    assert sources(agent.root / "n.ipynb") == ["x = 2"]
