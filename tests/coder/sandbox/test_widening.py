"""Temporary files, caches, and changing what is open while a session runs."""

import os
import shutil

import pytest

from tests.coder.sandbox.harness import CONFINING, MOUNTING, always, never, once
from tests.support.command import git
from tests.support.sessions import write
from treadle.coder.config.loading import personal_path
from treadle.coder.sandbox import report
from treadle.coder.sandbox.backends import Backend
from treadle.errors import ConfigError


@pytest.mark.parametrize("kind", CONFINING)
async def test_all_tools_share_the_temporary_files(bench, kind, project):
    opened = await bench(kind)
    opened.user.answer = once
    name = f"out-{os.urandom(6).hex()}.log"
    for folder in ("$TMPDIR", "${TMPDIR}", *(["/tmp"] if kind in MOUNTING else [])):
        await opened.ok(f"rm -f {folder}/*.py; echo logged > {folder}/{name}")
        assert "logged" in (await opened.call("read", path=f"{folder}/{name}")).output
        await opened.call("write", path=f"{folder}/{name}.py", content="written")
        assert await opened.ok(f"cat {folder}/{name}.py") == "written"
    assert await opened.ok(f"cat $TMPDIR/{name}", sandbox=False) == "logged"
    assert not opened.user.asked and git(project, "status", "-s") == ""


async def test_the_model_hears_that_a_folder_in_tmp_is_not_the_users(bench, request, project):
    os.mkdir(real := f"/tmp/mine-{os.urandom(6).hex()}")
    request.addfinalizer(lambda: os.rmdir(real))
    opened = await bench("bubblewrap")
    assert "/tmp is private" in (await opened.run(f"mkdir -p {real}; cp README.md {real}")).notes[0]
    if project.is_relative_to("/tmp"):
        assert "/tmp is private" in (await opened.run("cp README.md ../beside")).notes[0]


@pytest.mark.parametrize("kind", [*MOUNTING, "late-overlays"])
async def test_caches_are_warm_and_writable_and_their_secrets_hidden(bench, kind, home):
    places = [".cache/uv", ".cargo/registry", ".m2/repository", "go/pkg/mod", ".gradle", ".npm"]
    for place in places:
        write(home / place / "old", "warm")
    write(home / ".cargo/credentials.toml", "SECRET")
    opened = await bench(kind)
    script = f"cd; for p in {' '.join(places)}; do cat $p/old && echo new > $p/old || exit; done"
    assert await opened.ok(script) == "warm" * len(places)
    assert {(home / place / "old").read_text() for place in places} == {"warm"}
    await opened.fails("cat ~/.cargo/credentials.toml")


async def test_without_overlays_each_tool_gets_a_private_cache(bench, home):
    write(home / ".cargo/registry/cache/index/tiny.crate", "warm")
    opened = await bench("old-bubblewrap")
    folder = "$CARGO_HOME/registry/cache/index"
    script = f"cat {folder}/tiny.crate; touch {folder}/new $GOPATH/new $GRADLE_USER_HOME/new"
    assert await opened.ok(script) == "warm"
    await opened.fails(f"echo changed > {folder}/tiny.crate")


async def test_an_edit_outside_asks_even_in_yolo_and_the_grant_holds_at_once(bench, project):
    notes = write(project.parent / "web/README.md", "").with_name("NOTES.md")
    opened = await bench("bubblewrap")
    opened.user.answer = never
    await opened.call("write", path="../web/NOTES.md", content="No")
    assert not notes.exists()
    opened.user.answer = always
    for name in ("NOTES.md", "MORE.md"):
        await opened.call("write", path=f"../web/{name}", content="Yes")
    assert len(opened.user.asked) == 2 and notes.with_name("MORE.md").read_text() == "Yes"


@pytest.mark.parametrize("kind", CONFINING)
async def test_folders_can_be_added_and_replaced_during_a_session(bench, kind, project, home):
    for name in ("flag", "later on"):
        (home / name).mkdir()
    (project / "api").mkdir()
    opened = await bench(kind, folder=project / "api", options={"add_dirs": ("~/flag",)})
    await opened.fails("touch ~/flag/a ~/'later on'/a")
    await opened.session.command("add-dir", f"'{home}/later on'")
    await opened.call("write", path="~/later on/b", content="")
    shutil.rmtree(home / "flag")
    (home / "flag").mkdir()
    project.rename(old := project.with_name("old"))
    git(home, "clone", "-q", str(old), str(project))
    await opened.ok("touch ~/flag/c ~/'later on'/c made && git add made")
    assert git(project, "status", "-s") == "A  api/made" and (home / "flag/c").exists()
    assert sorted(os.listdir(home / "later on")) == ["b", "c"]


async def test_commands_change_the_rules_and_the_sandbox_at_once(bench, project, home):
    write(project / ".env", "SECRET")
    opened = await bench("bubblewrap")
    command = opened.session.command
    await opened.ok("cat .env")
    await command("permissions", "deny 'read(.env)' --save")
    await opened.fails("cat .env")
    assert "read(.env)" in personal_path(project).read_text()
    await command("permissions", "remove read(.env)")
    await opened.ok("cat .env")
    assert "read(.env)" not in personal_path(project).read_text()
    own = os.readlink("/proc/self/ns/net")
    for change, shared in (("network on", True), ("network off", False), ("off", True)):
        await command("sandbox", change)
        assert (await opened.ok("readlink /proc/self/ns/net") == own) == shared
    for name, arguments in [
        ("sandbox", "network maybe"),
        ("permissions", "allow"),
        ("permissions", "deny bassh"),
        ("permissions", "remove read(x)"),
        ("add-dir", "~/missing"),
        ("add-dir", "~/.config/treadle"),
    ]:
        with pytest.raises(ConfigError):
            await command(name, arguments)


@pytest.mark.parametrize("kind", MOUNTING)
async def test_in_plan_mode_any_command_runs_and_changes_nothing(bench, kind, project):
    opened = await bench(kind, options={"mode": "plan"}, sandbox={"network": True})
    result = await opened.call(command="git log -1 --format=%s | tee $TMPDIR/log; touch made")
    assert "Start" in result.output and "read-only" in result.output
    assert not (project / "made").exists() and await opened.ok("tail -n +2 /proc/net/route") == ""
    await opened.session.set_mode("default")
    await opened.ok("cp $TMPDIR/log made")


async def test_a_read_only_path_binds_commands_and_file_tools(bench, project):
    opened = await bench("bubblewrap", sandbox={"read_only": ["README.md"]})
    await opened.fails("echo x > README.md")
    assert "protected" in (await opened.call("write", path="README.md", content="")).output


async def test_unconfined_lifts_all_but_deny_rules(bench, project, home):
    write(project / ".env", "SECRET")
    options = {"mode": None, "unconfined": True, "deny": ("read(.env)",)}
    opened = await bench("bubblewrap", options=options)
    for path in ("~/anywhere/file", ".git/hooks/pre-commit"):
        assert not (await opened.call("write", path=path, content="x")).is_error
    assert (await opened.call(command="cat ~/anywhere/file; echo $TREADLE_SANDBOX")).output == "x"
    for tool, arguments in (("read", {"path": ".env"}), ("bash", {"command": "cat .env"})):
        assert "forbidden" in (await opened.call(tool, **arguments)).output
    request = opened.session.models.get().requests[0]
    [bash] = [tool for tool in request.tools if tool.name == "bash"]
    assert "no sandbox" in request.system and "sandbox" not in bash.parameters["properties"]
    assert not opened.user.asked


async def test_a_project_cannot_make_itself_unconfined(bench, project):
    write(project / ".treadle/settings.json", '{"sandbox": {"unconfined": true}}')
    assert await (await bench("bubblewrap")).ok("echo $TREADLE_SANDBOX") == "bubblewrap"


def test_ubuntus_restriction_is_named_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "APPARMOR_SWITCH", write(tmp_path / "switch", "1\n"))
    [warning] = report.warnings(report.Support(Backend("landlock"), {"bubblewrap": "denied"}, 4))
    assert "cannot be filtered by host" in warning and "bwrap-userns-restrict" in warning
