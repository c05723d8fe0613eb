import asyncio
import os
import signal
import struct
import subprocess
import sys

import pytest

from tests.support.command import wait_until
from treadle.coder.files import overwrite, saving
from treadle.llm import Conversation
from treadle.testing import ScriptedProvider, call

A_TO_B = {"old_string": "a", "new_string": "b"}


async def read_and_edit(agent, path):
    await agent.ok("read", path=path)
    return await agent("edit", path=path, **A_TO_B)


async def test_a_symlink_survives_and_its_target_changes(agent):
    target, link = agent.put("docs/guide.md", "a"), agent.root / "GUIDE.md"
    link.symlink_to("docs/guide.md")
    output = await read_and_edit(agent, "GUIDE.md")
    assert (link.is_symlink(), target.read_text()) == (True, "b")
    assert output.details["path"] == "docs/guide.md"


@pytest.mark.parametrize("content", ["", "a much longer text"])
async def test_hard_links_stay_one_file(agent, content):
    path = agent.put("one", "short")
    os.link(path, agent.root / "two")
    await agent.ok("read", path="one")
    await agent.ok("write", path="one", content=content)
    assert (agent.root / "two").read_text() == content
    assert path.samefile(agent.root / "two")


@pytest.mark.parametrize("mode", [0o600, 0o755, 0o2775])
async def test_mode_and_owner_are_kept(agent, mode):
    path = agent.put("f", "a")
    if os.getuid() == 0:
        os.chown(path, 1234, 4321)
    path.chmod(mode)
    before = path.stat()
    await read_and_edit(agent, "f")
    after = path.stat()
    assert path.read_text() == "b"
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert os.listdir(agent.root) == ["f"]


async def test_attributes_and_access_lists_are_kept_and_none_is_gained(agent):
    entries = [(1, 6, -1), (2, 6, 1234), (4, 4, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    wanted = {"user.tag": b"red", "system.posix_acl_access": acl}
    marked, plain = agent.put("marked", "a"), agent.put("plain", "a")
    try:
        for name, value in wanted.items():
            os.setxattr(marked, name, value)
        os.setxattr(agent.root, "system.posix_acl_default", acl)
    except (OSError, AttributeError):
        pytest.skip("this file system has no extended attributes")
    for name in ("marked", "plain"):
        assert not (await read_and_edit(agent, name)).is_error
    assert {name: os.getxattr(marked, name) for name in wanted} == wanted
    assert "system.posix_acl_access" not in os.listxattr(plain)


async def test_a_file_whose_owner_cannot_be_copied_is_overwritten_in_place(agent, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(saving, "_copy_identity", refuse)
    path = agent.put("f", "a")
    inode = path.stat().st_ino
    await read_and_edit(agent, "f")
    assert (path.read_text(), path.stat().st_ino, os.listdir(agent.root)) == ("b", inode, ["f"])


async def test_a_read_only_file_is_refused(agent):
    path = agent.put("f", "a")
    path.chmod(0o444)
    assert "read-only" in (await read_and_edit(agent, "f")).text
    assert path.read_text() == "a"


@pytest.mark.parametrize("nameless", [True, False])
async def test_a_new_file_gets_its_folders_exact_bytes_and_the_usual_mode(
    agent, monkeypatch, nameless
):
    if not nameless:
        monkeypatch.setattr(saving, "_open_nameless", lambda *_: None)
    path = agent.root / "x/y" / ("n" * 255)
    output = await agent("write", path=str(path), content="é\r\nb")
    assert path.read_bytes() == b"\xc3\xa9\r\nb"
    assert path.stat().st_mode == agent.put("usual").stat().st_mode
    assert os.listdir(path.parent) == [path.name]
    assert output.details["diff"].startswith("--- /dev/null\n")
    assert "slash" in await agent.fails("write", path="folder/", content="")


def save_on_a_small_disk(path, on_full):
    """A limit on file size stops the write part-way: with an error, or by killing the process."""
    script = f"""
import pathlib, resource, signal, sys
from treadle.coder.files import saving
path, data = pathlib.Path(sys.argv[1]), b"n" * 9000
signal.signal(signal.SIGXFSZ, signal.{on_full})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
saving.replace_content(path, data, path.stat()) if path.exists() else saving.create(path, data)
"""
    return subprocess.run(
        [sys.executable, "-B", "-c", script, path], capture_output=True, text=True
    )


@pytest.mark.parametrize("kind", ["plain", "linked", "new"])
def test_a_full_disk_leaves_everything_as_it_was(tmp_path, kind):
    (tmp_path / "f").write_text("old")
    if kind == "linked":
        os.link(tmp_path / "f", tmp_path / "g")
    before = sorted(os.listdir(tmp_path))
    run = save_on_a_small_disk(tmp_path / ("sub/new" if kind == "new" else "f"), "SIG_IGN")
    assert "File too large" in run.stderr
    assert ((tmp_path / "f").read_text(), sorted(os.listdir(tmp_path))) == ("old", before)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere files are overwritten in place")
def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "f").write_text("old")
    assert save_on_a_small_disk(tmp_path / "f", "SIG_DFL").returncode == -signal.SIGXFSZ
    assert ((tmp_path / "f").read_text(), os.listdir(tmp_path)) == ("old", ["f"])


def test_overwriting_does_not_start_on_part_of_the_content(tmp_path):
    path = tmp_path / "f"
    path.write_text("old")
    run = subprocess.run([sys.executable, "-I", overwrite.__file__, path, "9"], input=b"half")
    assert (run.returncode, path.read_text()) == (1, "old")


def test_overwriting_that_has_begun_ends_though_treadle_is_killed(tmp_path):
    path, size = tmp_path / "f", 30_000_000
    path.write_text("old")
    os.link(path, tmp_path / "g")
    script = f"""
import pathlib, sys
from treadle.coder.files import saving
path = pathlib.Path(sys.argv[1])
saving.replace_content(path, b"n" * {size}, path.stat())
"""
    with subprocess.Popen([sys.executable, "-c", script, path], start_new_session=True) as process:
        wait_until(lambda: path.stat().st_size > 3)
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: path.read_bytes() == b"n" * size)


async def test_replacing_a_file_needs_a_read_of_the_current_content(agent):
    path = agent.put("f", "a1")
    assert "Read it first" in await agent.fails("write", path="f", content="x")
    assert "Read it first" in await agent.fails("write", path="f", content="x")
    await agent.ok("read", path="f")
    before = path.stat()
    path.write_text("a2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed" in await agent.fails("write", path="f", content="x")
    path.write_text("a1")  # a new time, but the content that was read
    await agent.ok("write", path="./f", content="x")


async def test_the_agents_own_change_counts_as_a_read_also_after_a_resume(agent):
    await agent.ok("write", path="f", content="a")
    await agent.ok("edit", path="f", **A_TO_B)
    resumed = agent.colleague()
    resumed.ctx.conversation = Conversation.from_json(agent.ctx.conversation.to_json())
    await resumed.ok("write", path="f", content="c")


async def test_of_agents_that_race_for_a_file_exactly_one_wins(agent):
    team = [agent.colleague() for _ in range(8)]
    for round_number in range(5):
        path = agent.root / f"f{round_number // 2}"  # new in one round, there in the next
        await asyncio.gather(*(member("read", path=path.name) for member in team))
        texts = [f"{round_number} {n}" for n in range(8)]
        writes = [m("write", path=path.name, content=t) for m, t in zip(team, texts, strict=True)]
        outputs = await asyncio.gather(*writes)
        assert [t for t, o in zip(texts, outputs, strict=True) if not o.is_error] == [
            path.read_text()
        ]


async def test_a_save_by_the_user_during_a_write_is_not_lost(agent, monkeypatch):
    path = agent.put("f", "a")
    monkeypatch.setattr(os, "fsync", lambda _: path.write_text("the user's"))
    assert "just changed" in (await read_and_edit(agent, "f")).text
    assert path.read_text() == "the user's"


async def test_writes_outside_the_project_need_approval_even_through_a_link(agent, tmp_path):
    (agent.root / "out").symlink_to(tmp_path)
    for path in ("../x", "out/x", str(tmp_path / "work-other/x")):
        assert "outside the project" in await agent.fails("write", path=path, content="x")
    assert not (tmp_path / "x").exists()
    await agent.ok("write", outside=True, path="out/x", content="x")
    assert (tmp_path / "x").read_text() == "x"


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", ".treadle/settings.json", ".mcp.json"])
async def test_protected_paths_are_refused(agent, path):
    assert "protected" in await agent.fails("write", outside=True, path=path, content="x")
    assert not os.listdir(agent.root)


@pytest.mark.parametrize("name", ["-rf", "a b:1:[c]*", "東京", "new\nline", "\x1b[0m", "caf\udce9"])
async def test_an_odd_name_can_be_used_as_glob_shows_it(agent, name):
    def shown(request):
        return request.messages[2].results[0].output

    try:
        path = agent.put(name, "a")
    except OSError:
        pytest.skip("this file system refuses the name")
    session = agent.session
    script = ScriptedProvider(
        call("glob", pattern="*"),
        lambda request: call("read", path=shown(request)),
        lambda request: call("edit", path=shown(request), **A_TO_B),
        lambda request: call("grep", pattern="b", path=shown(request)),
        "Done.",
    )
    await session.set_model(script)
    await session.set_mode("accept-edits")
    result = await session.prompt("Go")
    assert (result.reason, path.read_text()) == ("completed", "b")
    last = script.requests[-1]
    assert shown(last).isprintable()
    assert last.messages[-1].results[0].output == f"{shown(last)}:1:b"
