import random
import subprocess

import pytest

from tests.support.sessions import notices, outputs, scripted_session, write
from treadle.coder.skills.expand import expand
from treadle.testing import call


def skill(base, name, body="Body.", extra=""):
    text = f"---\nname: {name}\ndescription: About {name}: all of it\n{extra}\n---\n{body}"
    return write(base / "skills" / name / "SKILL.md", text)


async def test_only_the_index_is_in_the_prompt_and_bundled_files_are_readable(project, home):
    folder = skill(home / ".config/treadle", "pdf", "Secret steps for $1.").parent
    write(folder / "forms.md", "Bundled.")
    loading = call("skill", name="pdf", arguments="x"), call("read", path=str(folder / "forms.md"))
    async with scripted_session(project, *loading) as session:
        await session.prompt("go")
    assert "- pdf: About pdf: all of it" in session.requests[0].system
    assert "Secret" not in session.requests[0].system
    assert outputs(session)[0] == f"Secret steps for x.\n\n(This skill's files are in {folder}.)"
    assert "Bundled." in outputs(session)[1]


async def test_with_no_skills_there_is_no_tool(project):
    skill(project / ".claude", "manual", extra="disable-model-invocation: true")
    write(project / ".claude/commands/plain.md", "No description.")
    async with scripted_session(project) as session:
        await session.prompt("go")
    assert "skill" not in [tool.name for tool in session.requests[0].tools]
    assert {"manual", "plain"} <= session.commands.keys()


async def test_precedence_is_built_in_then_skill_then_command_and_project_over_personal(
    project, home
):
    skill(home / ".claude", "ship", "personal")
    skill(project / ".agents", "ship", "project")
    write(project / ".treadle/commands/ship.md", "command")
    write(project / ".claude/commands/clear.md", "impostor")
    async with scripted_session(project) as session:
        assert (await session.command("ship")).turn.blocks[0].text.startswith("project")
        assert (await session.command("clear")).turn is None
        assert "a built-in command has this name" in (await session.command("skills")).text


async def test_what_is_skipped_is_named_with_the_reason(project, home):
    write(project / ".claude/skills/open/SKILL.md", "---\nname: open\nno end")
    write(project / ".claude/skills/bare/notes.md", "x")
    (project / ".claude/commands").mkdir()
    (project / ".claude/commands/leak.md").symlink_to(write(home / "diary.md", "private"))
    async with scripted_session(project) as session:
        await session.prompt("go")
    for reason in ("open/SKILL.md: its front matter", "bare: it has no SKILL.md", "not trusted"):
        assert reason in notices(session)


async def test_clear_finds_new_skills(project):
    async with scripted_session(project) as session:
        skill(project / ".claude", "late")
        await session.command("clear")
        await session.prompt("go")
    assert "- late:" in session.requests[0].system


def test_a_command_runs_headless(treadle, model, project):
    write(
        project / ".claude/commands/git/fix.md", "---\nargument-hint: [n] [why]\n---\nFix #$1: $2"
    )
    assert treadle("-p", '/git:fix 12 "it leaks"').returncode == 0
    assert model.requests[0]["messages"][-1]["content"].endswith("Fix #12: it leaks")


async def test_a_denied_inline_command_fails_the_whole_call(project):
    write(project / ".claude/commands/look.md", "A: !`echo $1` B: !`touch made`")
    async with scripted_session(project, allow=("bash(echo*)",), deny=("bash(touch*)",)) as session:
        result = await session.run((await session.command("look", "hi")).turn)
    assert (
        result.reason == "error" and "`touch made`" in result.error and "deny rule" in result.error
    )
    assert not session.requests and not (project / "made").exists()


async def test_undo_covers_the_inline_commands_of_a_skill_that_the_model_loads(project):
    skill(project / ".claude", "tidy", "!`rm README.md`")
    async with scripted_session(project, call("skill", name="tidy"), mode="yolo") as session:
        await session.prompt("go")
        assert not (project / "README.md").exists()
        await session.command("undo")
    assert (project / "README.md").exists()


async def test_a_child_with_no_bash_runs_no_inline_command(project):
    skill(project / ".claude", "tidy", "!`rm README.md`")
    write(project / ".claude/agents/reader.md", "---\ndescription: Reads\ntools: Skill\n---\nRead.")
    replies = call("task", prompt="Tidy", agent="reader"), call("skill", name="tidy")
    async with scripted_session(project, *replies, mode="yolo") as session:
        ends = []
        session.subscribe(lambda event: event.type == "tool_end" and ends.append(event))
        await session.prompt("go")
    assert "no bash tool" in ends[0].output and (project / "README.md").exists()


async def shell(command):
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("body", "arguments", "prompt"),
    [
        ("Do $ARGUMENTS", "it's $1 !`echo x`", "Do it's $1 !`echo x`"),
        ("$ARGUMENTS[1] $1", "a b", "b a"),
        ("It costs $50.", "now", "It costs $50.\n\nArguments: now"),
        ("!`echo a b | awk '{printf $2}'`", "", "b"),
        (r"!`printf %s it\'s$1`", "'a; echo b'", "it'sa; echo b"),
        (r"!`printf %s '\'$1`", "'a; echo b'", "\\a; echo b"),
    ],
)
async def test_arguments(body, arguments, prompt):
    assert await expand(body, arguments, shell) == prompt


@pytest.mark.parametrize("place", ["$ARGUMENTS", '"$ARGUMENTS"', "'$ARGUMENTS'", '"$1"'])
async def test_arguments_stay_text_in_an_inline_command(place):
    chance = random.Random(place)
    for _ in range(10):
        word = "".join(chance.choices("a'\"`$();|&*\\", k=12))
        quoted = "'" + word.replace("'", "'\\''") + "'"
        assert await expand(f"!`printf %s {place}`", quoted, shell) == word


async def test_what_lies_loose_in_a_skills_folder_is_named_and_hides_nothing(project):
    skills = skill(project / ".claude", "pdf").parents[1]
    write(skills / "SKILL.md", "---\nname: top\n---\nBody.")
    write(skills / "review.md", "Review it.")
    write(skills / "README.md", "Our skills.")
    (skills / "moved").symlink_to(project / "nowhere")
    async with scripted_session(project) as session:
        await session.prompt("go")
    assert {"pdf", "top"} <= session.commands.keys()
    assert "review/SKILL.md" in notices(session) and "moved: it is a broken link" in notices(
        session
    )
    assert "README" not in notices(session)
