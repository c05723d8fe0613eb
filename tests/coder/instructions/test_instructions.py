import re

import pytest

from tests.support.sessions import notices, scripted_session, write
from treadle.testing import call


async def prompt_in(folder, **options):
    async with scripted_session(folder, **options) as session:
        await session.prompt("go")
    return session.requests[0].system, notices(session)


def marks(text):
    return re.findall(r"MARK-(\w+)", text)


async def test_personal_files_come_first_then_the_project_from_its_root_down(project, home):
    files = {
        home / ".codex/AGENTS.md": "codex",
        home / ".claude/CLAUDE.md": "claude",
        home / ".config/treadle/AGENTS.md": "own",
        project / "AGENTS.md": "agents",
        project / "CLAUDE.md": "root",
        project / "sub/CLAUDE.local.md": "sub",
    }
    for path, mark in {**files, project / "other/AGENTS.md": "other"}.items():
        write(path, f"MARK-{mark}")
    assert marks((await prompt_in(project / "sub"))[0]) == list(files.values())


@pytest.mark.parametrize("how", ["link", "copy", "import"])
async def test_one_file_under_two_names_is_loaded_once(project, how):
    write(project / "AGENTS.md", "MARK-once")
    if how == "link":
        (project / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        write(project / "CLAUDE.md", "MARK-once" if how == "copy" else "@AGENTS.md")
    assert marks((await prompt_in(project))[0]) == ["once"]


async def test_imports_nest_and_ignore_code_and_mentions(project):
    write(project / "AGENTS.md", "See @docs/a.md. Ask @alice, not ` @c.md`.\n```\n@c.md\n```")
    write(project / "docs/a.md", "MARK-a @b\\ b.md @../AGENTS.md")
    write(project / "docs/b b.md", "MARK-b")
    write(project / "c.md", "MARK-c")
    system, warnings = await prompt_in(project)
    assert marks(system) == ["a", "b"]
    assert "Skipped" not in warnings


@pytest.mark.parametrize("way", ["@../secret.md", "@~/secret.md", "@link.md", None])
async def test_an_untrusted_project_cannot_reach_outside(project, home, way):
    for folder in (project.parent, home):
        secret = write(folder / "secret.md", "MARK-secret")
    (project / ("link.md" if way else "AGENTS.md")).symlink_to(secret)
    if way:
        write(project / "AGENTS.md", way)
    system, warnings = await prompt_in(project)
    assert marks(system) == []
    assert "not trusted" in warnings


async def test_a_trusted_project_can(project, treadle):
    write(project.parent / "team.md", "MARK-team")
    write(project / "AGENTS.md", "@../team.md")
    assert treadle("trust", "--yes").returncode == 0
    assert marks((await prompt_in(project))[0]) == ["team"]


async def test_an_import_is_no_way_round_a_read_denial(project):
    write(project / ".env", "MARK-secret")
    write(project / "AGENTS.md", "@.env")
    assert marks((await prompt_in(project, deny=("read(.env)",)))[0]) == []


async def test_a_subfolders_instructions_arrive_once_as_a_note(project):
    write(project / "AGENTS.md", "MARK-root")
    write(project / "api/AGENTS.md", "MARK-api")
    reads = [call("read", path=str(write(project / f"api/v1/{n}.py", "x"))) for n in "ab"]
    async with scripted_session(project, *reads) as session:
        await session.prompt("go")
    assert {tuple(marks(request.system)) for request in session.requests} == {("root",)}
    assert [marks(m.text) for m in session.conversation.messages[2::2]] == [["api"], []]


async def test_a_long_run_of_blank_lines_does_not_hang_the_start(project):
    write(project / "AGENTS.md", "@more.md" + "\n" * 190_000 + "MARK-end")
    write(project / "more.md", "MARK-more")
    assert marks((await prompt_in(project))[0]) == ["end", "more"]


async def heard(project, *paths, **options):
    """The marks in the prompt, and those that arrive after each of these files is read."""
    reads = [call("read", path=str(write(project / path, "x"))) for path in paths]
    async with scripted_session(project, *reads, **options) as session:
        await session.prompt("go")
    later = [marks(message.text) for message in session.conversation.messages[2::2]]
    return marks(session.requests[0].system), later


@pytest.mark.parametrize(
    "paths",
    [
        'paths:\n  - "src/**/*.{ts,tsx}"\n  - docs/',
        "paths: src/**/*.{ts,tsx}, docs/**",
        "paths: ['src/**/*.{ts,tsx}', 'docs/**']  # both",
        "paths:\n- src\\**\\*.tsx",
    ],
)
async def test_a_rule_with_paths_arrives_once_a_matching_file_is_read(project, home, paths):
    write(home / ".claude/rules/mine.md", "MARK-mine")
    write(project / ".claude/rules/a/always.md", "---\nglobs: '*.go'\n---\nMARK-always")
    write(home / ".claude/rules/hidden.md", "---\npaths:\n  - x\n  - .github/**\n---\nMARK-ci")
    write(project / ".claude/rules/web.md", f"---\n{paths}\n---\nMARK-web")
    first, later = await heard(project, "lib/a.tsx", "src/app/b.tsx", "src/c.tsx", ".github/a")
    assert (first, later) == (["mine", "always"], [[], ["web"], [], ["ci"]])


async def test_files_above_the_repository_in_added_folders_and_claudes_memory(project, home):
    write(
        project.parent / "CLAUDE.md",
        "MARK-above\n<!-- MARK-comment\n-->\n```\n<!-- MARK-code -->\n```",
    )
    write(project.parent / "AGENTS.md", "MARK-excluded")
    write(home / ".claude/settings.json", '{"claudeMdExcludes": ["**/AGENTS.md"]}')
    write(home / "web/CLAUDE.md", "MARK-added")
    write(home / "web/ui/CLAUDE.md", "MARK-ui")
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(project))
    write(
        home / f".claude/projects/{slug}/memory/MEMORY.md", "MARK-memory" + "\nx" * 200 + "MARK-cut"
    )
    first, later = await heard(project, home / "web/ui/a.ts", add_dirs=(str(home / "web"),))
    assert (first, later) == (["memory", "above", "code", "added"], [["ui"]])


async def test_cursors_and_copilots_files_count_only_where_there_is_nothing_else(project):
    write(project / ".cursor/rules/a.mdc", "---\nglobs:\nalwaysApply: true\n---\nMARK-always")
    write(
        project / ".cursor/rules/b.mdc", "---\nglobs: *.py,*.pyi\nalwaysApply: false\n---\nMARK-py"
    )
    write(project / ".cursor/rules/c.mdc", "---\ndescription: MARK-about\n---\nMARK-body")
    write(project / ".github/copilot-instructions.md", "MARK-copilot")
    write(
        project / ".github/instructions/t.instructions.md", "---\napplyTo: '**/*.ts'\n---\nMARK-ts"
    )
    assert await heard(project, "x/a.py", "a.ts") == (
        ["copilot", "always", "about"],
        [["py"], ["ts"]],
    )
    write(project / "AGENTS.md", "MARK-own")
    assert await heard(project, "x/a.py") == (["own"], [[]])


async def test_an_output_style_and_a_language_join_the_prompt(project):
    write(project / ".claude/output-styles/terse.md", "---\nname: Very terse\n---\nMARK-style")
    write(project / ".claude/settings.json", '{"outputStyle": "Very terse", "language": "Dutch"}')
    system, _ = await prompt_in(project)
    assert marks(system) == ["style"] and "answer in Dutch" in system


async def test_a_resumed_session_hears_once_of_a_changed_file(project):
    write(project / "AGENTS.md", "MARK-old")
    write(project / "CLAUDE.md", "MARK-same")
    await prompt_in(project)
    write(project / "AGENTS.md", "MARK-new")
    for news in (["new"], []):
        async with scripted_session(project, resume_latest=True) as session:
            await session.prompt("go")
        assert marks(session.requests[0].messages[-1].text) == news
        assert marks(session.requests[0].system) == ["old", "same"]
