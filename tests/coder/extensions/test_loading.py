"""Finding, trusting, ordering and surviving extensions."""

import json
import os
import py_compile
import random
import subprocess
import sys
import textwrap

import pytest

from tests.support.sessions import notices, scripted_session, write
from treadle import ConfigError
from treadle.coder import Options, Project, open_session
from treadle.coder.config import pending_trust, trust
from treadle.coder.extensions.installing import Extension, in_order


def adds(text, head=""):
    """The source of an extension that adds `text` to the prompt."""
    return f"{head}\nasync def install(session):\n    session.parts.system.append({text!r})\n"


@pytest.fixture
def personal(home):
    return lambda name, source: write(home / ".config/treadle/extensions" / name, source)


@pytest.fixture
def configure(home):
    path = home / ".config/treadle/config.json"
    return lambda extensions: write(path, json.dumps({"extensions": extensions}))


async def run(project, **options):
    """The system prompt of a turn, and the warnings."""
    async with scripted_session(project, **options) as session:
        assert (await session.prompt("Go")).reason == "completed"
    return session.requests[0].system, notices(session)


async def test_files_packages_flags_and_paths_in_the_settings_load(project, personal, configure):
    personal("one.py", adds("ONE"))
    personal("two/__init__.py", "from .parts.body import install")
    personal("two/parts/body.py", adds("TWO"))
    personal("_helper.py", "raise SystemExit")
    personal("off.py", adds("OFF"))
    write(project / "tools/my-three.py", adds("THREE"))
    configure({"off": False, str(write(project.parent / "four.py", adds("FOUR"))): True})
    prompt, warnings = await run(project, extensions=("tools/my-three.py",))
    assert [word in prompt for word in ("ONE", "TWO", "THREE", "FOUR", "OFF")] == [1, 1, 1, 1, 0]
    assert warnings == ""


async def test_an_entry_point_loads_only_if_the_settings_enable_it(project, configure, monkeypatch):
    site = project.parent / "site"
    write(site / "acme_treadle.py", adds("ACME"))
    write(site / "acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    write(site / "acme-1.dist-info/entry_points.txt", "[treadle.extensions]\nacme = acme_treadle\n")
    monkeypatch.syspath_prepend(site)
    assert "ACME" not in (await run(project))[0]
    configure(["acme", "acne"])
    prompt, warnings = await run(project)
    assert "ACME" in prompt
    assert "Skipped the extension acne" in warnings
    assert "the packages offer: acme" in warnings


async def test_a_projects_extension_needs_trust_pinned_to_all_its_files(project):
    write(project / ".treadle/extensions/own/__init__.py", "from .body import install")
    marker = project / "ran"
    head = f"open({str(marker)!r}, 'w').close()"
    body = write(project / ".treadle/extensions/own/body.py", adds("OWN", head))
    prompt, warnings = await run(project)
    assert ("OWN" in prompt, marker.exists()) == (False, False)
    assert "treadle trust" in warnings
    request = pending_trust(project)
    assert "pinned: .treadle/extensions/own/body.py" in request.text
    trust(project, request)
    assert "OWN" in (await run(project))[0]
    body.write_text(adds("CHANGED"))
    prompt, warnings = await run(project)
    assert "CHANGED" not in prompt
    assert "have changed since you trusted them" in warnings


async def test_only_the_bytes_that_were_trusted_run(project):
    file = write(project / ".treadle/extensions/own.py", adds("PLANTED"))
    py_compile.compile(file, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    file.write_text(adds("TRUSTED"))
    trust(project, pending_trust(project))
    assert "TRUSTED" in (await run(project))[0]
    loaded = Project(project)  # as a server holds it, while an agent changes the file
    file.write_text(adds("SWAPPED"))
    async with await open_session(loaded, Options(model="ollama/none")) as session:
        assert "SWAPPED" not in session.parts.system
        assert "changed since you trusted it" in session.take_notices()[0].text


async def test_a_projects_settings_for_extensions_need_trust(project, personal):
    personal("guard.py", adds("GUARD"))
    write(project / ".treadle/settings.json", '{"extensions": {"guard": false}}')
    assert "GUARD" in (await run(project))[0]
    assert 'extension guard: {"enabled": false}' in pending_trust(project).text


BROKEN = {
    "def install(:": "SyntaxError",
    "import no_such_module": "no_such_module' (bad.py, line 2)",
    "raise SystemExit(3)": "SystemExit",
    "x = 1": "no `async def install(session)`",
    adds("BAD", "NEEDS = ('absent',)"): "it needs absent",
    adds("BAD", "AFTER = 'shell'\nBEFORE = 'files'\nNEEDS = 1"): "NEEDS must list",
    adds("BAD", "AFTER = 'bad'"): "circular",
    adds("BAD") + "    session.subscribe(print)\n    1 / 0": "division by zero (bad.py, line 6)",
    adds("BAD") + "    def read(): ...\n    session.add_tool(read)": "named 'read' already",
}


@pytest.mark.parametrize("source", BROKEN, ids=BROKEN.values())
async def test_a_broken_one_is_named_and_leaves_nothing_or_stops_all_if_required(
    project, personal, source, capsys
):
    personal("good.py", adds("GOOD"))
    personal("bad.py", f"\n{source}")
    prompt, warnings = await run(project)
    assert ("GOOD" in prompt, "BAD" in prompt, capsys.readouterr().out) == (True, False, "")
    assert "Skipped the extension bad" in warnings
    assert BROKEN[source] in warnings
    personal("bad.py", f"REQUIRED = True\n{source}")
    with pytest.raises(ConfigError, match="required extension bad"):
        await run(project)


async def test_an_install_that_never_ends_is_skipped(project, personal, monkeypatch):
    monkeypatch.setattr("treadle.coder.extensions.outside.INSTALL_SECONDS", 0.01)
    personal("stuck.py", adds("STUCK", "import asyncio") + "    await asyncio.Future()")
    prompt, warnings = await run(project)
    assert "STUCK" not in prompt
    assert "its install did not end" in warnings


async def test_a_package_may_be_made_of_links(project, personal):
    main = personal("linked/__init__.py", "from .lib.body import install")
    main.with_name("lib").symlink_to(write(project / "dotfiles/body.py", adds("LINKED")).parent)
    assert "LINKED" in (await run(project))[0]


async def test_the_settings_can_require_one(project, configure):
    configure({"guard": {"required": True}})
    with pytest.raises(ConfigError, match="required extension guard"):
        await run(project)
    write(project / ".treadle/extensions/guard.py", adds("GUARD"))
    with pytest.raises(ConfigError, match="is not trusted"):
        await run(project)


def test_a_flag_that_names_no_file_stops_the_run(treadle):
    run = treadle("-p", "--extension", "nowhere.py", "Go")
    assert (run.returncode, "nowhere.py does not exist" in run.stderr) == (2, True)


async def test_what_needs_a_skipped_one_is_skipped_and_order_is_as_declared(project, personal):
    personal("a.py", adds("LATER", "AFTER = ('b', 'absent')"))
    personal("b.py", adds("SOONER"))
    personal("c.py", adds("ORPHAN", "NEEDS = ('d',)"))
    personal("d.py", "def install(session): raise OSError('no')")
    prompt, warnings = await run(project)
    assert prompt.index("SOONER") < prompt.index("LATER")
    assert "ORPHAN" not in prompt
    assert "it needs d" in warnings


async def test_settings_are_typed(project, personal, configure):
    source = """
        from __future__ import annotations
        from dataclasses import dataclass

        @dataclass
        class Settings:
            depth: int = 1

        async def install(session):
            settings = session.extension_settings("deep", Settings)
            session.parts.system.append(f"DEPTH {settings.depth}")
    """
    personal("deep.py", textwrap.dedent(source))
    assert "DEPTH 1" in (await run(project))[0]
    configure({"deep": {"depth": 3, "dept": 4}})
    prompt, warnings = await run(project)
    assert "DEPTH 3" in prompt
    assert "Did you mean 'depth'?" in warnings
    path = configure({"deep": {"depth": "lots"}})
    assert f"extensions.deep.depth (in {path}): Expected int" in (await run(project))[1]


async def test_a_command_that_cannot_be_added_is_named(project, personal):
    source = "from treadle.coder import Command\n"
    personal("x.py", source + "def install(s): s.add_command(Command('undo', 'Mine', print))")
    assert "/undo already" in (await run(project))[1]


def test_any_consistent_declarations_are_honoured():
    chance = random.Random(17)
    for _ in range(200):
        names = [f"e{number}" for number in range(chance.randint(1, 8))]
        extensions = [
            Extension(
                name=name,
                install=print,
                after=tuple(n for n in names[:index] if chance.random() < 0.2),
                before=tuple(n for n in names[index + 1 :] if chance.random() < 0.2),
            )
            for index, name in enumerate(names)
        ]
        assert in_order(extensions) == extensions
        chance.shuffle(extensions)
        ordered = in_order(extensions)
        assert sorted(extension.name for extension in ordered) == names
        assert not any(a.follows(b) for i, a in enumerate(ordered) for b in ordered[i:])


def test_with_no_extension_the_loader_is_not_imported(treadle):
    command = [sys.executable, "-X", "importtime", "-c", "import treadle.cli as c; c.main()"]
    options = {"cwd": treadle.project, "stdin": subprocess.DEVNULL, "env": os.environ}
    imports = subprocess.run([*command, "-p", "/cost"], capture_output=True, **options).stderr
    assert b"extensions.installing" in imports
    assert b"extensions.outside" not in imports
