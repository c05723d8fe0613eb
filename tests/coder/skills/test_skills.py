import json
import random
import subprocess

import pytest

from tests.support.sessions import notices, outputs, scripted_session, write
from treadle.coder.config import pending_trust, trust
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
        ("`if !` and `!=`, `` !`ls` `` and !`printf a`", "", "`if !` and `!=`, `` !`ls` `` and a"),
        ("$0 then $1, not $2 or \\$1", "a b", "a then b, not $2 or $1"),
        ("It's $1's $0.50", "a", "It's a's $0.50"),
        (
            "```\nawk '{ n += $2; print $0 }' $1\n```",
            "a b",
            "```\nawk '{ n += $2; print $0 }' a\n```",
        ),
        ("awk -F, '$2 > 1' x", "a b", "awk -F, '$2 > 1' x\n\nArguments: a b"),
        ("A\n```!\nprintf %s $1\nprintf b\n```\nB", "a", "A\nab\nB"),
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


async def typed(session, line):
    return await session.run((await session.interpret(line)).turn)


async def test_the_folder_names_a_skill_and_its_label_still_calls_it(project):
    text = "---\nname: other\narguments: [who, what]\n---\n$what for $who in ${CLAUDE_SESSION_ID}"
    write(project / ".claude/skills/dirname/SKILL.md", text)
    async with scripted_session(project) as session:
        for name in ("dirname", "other"):
            prompt = (await session.command(name, "me tea")).turn.blocks[0].text
            assert prompt.startswith(f"tea for me in {session.id}")


async def test_in_claudes_folders_the_users_skill_wins_and_init_gives_way(project, home):
    skill(home / ".claude", "ship", "personal")
    skill(project / ".claude", "ship", "project")
    write(project / ".claude/commands/init.md", "ours")
    async with scripted_session(project) as session:
        assert (await session.command("ship")).turn.blocks[0].text.startswith("personal")
        assert (await session.command("init")).turn.blocks[0].text == "ours"


async def test_a_typed_commands_inline_commands_pass_hooks_and_undo(project, home):
    hook = {"matcher": "Bash", "hooks": [{"command": "! grep -q forbidden || exit 2"}]}
    write(home / ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    write(project / ".claude/commands/run.md", "Got !`rm -v $1` and !`echo a | grep b`")
    async with scripted_session(project, mode="yolo") as session:
        assert "A hook blocked" in (await typed(session, "/run forbidden")).error
        assert "No such file" in (await typed(session, "/run missing")).error
        assert not session.requests
        await typed(session, "/run README.md")
        assert "Got removed 'README.md'" in session.requests[0].messages[-1].text
        await session.command("undo")
    assert (project / "README.md").exists()


async def test_allowed_and_disallowed_tools_hold_for_the_turn_and_allowing_needs_trust(
    project, home
):
    write(home / ".config/treadle/config.json", '{"sandbox": {"enabled": false}}')
    keys = "allowed-tools: Bash(touch:*)\ndisallowed-tools: Read"
    write(project / ".claude/commands/mark.md", f"---\n{keys}\n---\n!`touch made`")
    async with scripted_session(project) as session:
        assert (await typed(session, "/mark")).reason == "error"
    trust(project, pending_trust(project))
    reading = call("read", path="README.md")
    later = reading, call("bash", command="touch later")
    async with scripted_session(project, reading, "done", *later) as session:
        await typed(session, "/mark")
        await session.prompt("go")
    assert [text.startswith("Denied") for text in outputs(session)] == [True, False, True]
    assert (project / "made").exists()


def test_a_skills_model_is_for_its_turn(treadle, model, home):
    skill(home / ".claude", "deep", extra="model: mock/large")
    treadle("-p", "/deep")
    treadle("-p", "-c", "more")
    assert [request["model"] for request in model.requests] == ["large", "model"]


async def test_a_forked_skill_runs_in_its_agent_with_that_agents_skills_and_memory(project):
    skill(project / ".claude", "audit", "Audit $1.", "context: fork\nagent: auditor")
    skill(project / ".claude", "rules", "House rules.")
    keys = "description: Audits\ntools: Grep, Agent(explore)\nskills: [rules]\nmemory: project"
    write(project / ".claude/agents/auditor.md", f"---\n{keys}\n---\nYou audit.")
    write(project / ".claude/agent-memory/auditor/MEMORY.md", "Learnt before.")
    replies = call("skill", name="audit", arguments="x"), call("task", prompt="Help"), "All fine."
    async with scripted_session(project, *replies) as session:
        await session.prompt("go")
    child = session.requests[1]
    for text in ("Audit x.", "House rules.", "Learnt before."):
        assert text in child.messages[0].text
    assert "You audit." in child.system and "bash" not in [tool.name for tool in child.tools]
    assert "may start only: explore" in session.requests[2].messages[-1].results[0].output
    assert "All fine." in outputs(session)[0]


async def test_skills_for_some_files_or_a_subfolder_are_told_when_those_are_read(project):
    skill(project / ".claude", "sql", extra="paths: '**/*.sql'")
    skill(project / "web/.claude", "css")
    reads = [call("read", path=str(write(project / name, "x"))) for name in ("a.sql", "web/a")]
    async with scripted_session(project, *reads, call("skill", name="css")) as session:
        await session.prompt("go")
    first, second = (message.text for message in session.conversation.messages[2:5:2])
    assert (
        "- sql:" in first
        and "- css:" in second
        and "sql" not in session.requests[0].system.split("Platform")[1]
    )
    assert outputs(session)[-1].startswith("Body.")


async def test_a_rule_denies_a_skill_under_either_name_and_a_loaded_one_attaches_files(project):
    write(project / ".claude/skills/folder/SKILL.md", "---\nname: label\n---\nBody.")
    skill(project / ".claude", "other", "See @README.md")
    calls = (call("skill", name=name) for name in ("folder", "other"))
    async with scripted_session(project, *calls, deny=("skill(label)",)) as session:
        await session.prompt("go")
    assert outputs(session)[0].startswith("Denied") and "# Demo" in outputs(session)[1]


async def test_a_refused_host_fails_the_command_even_in_a_pipe(project, home, model):
    command = f"curl -s {model.url}/models | head -1".replace("127.0.0.1", "localhost")
    write(home / ".claude/commands/get.md", f"---\nallowed-tools: Bash(curl:*)\n---\n!`{command}`")
    async with scripted_session(project) as session:
        assert "--allow 'network(localhost:" in (await typed(session, "/get")).error
    async with scripted_session(
        project, allow=(f"network(localhost:{model.server_port})",)
    ) as session:
        await typed(session, "/get")
    assert '"id": "model"' in session.requests[0].messages[-1].text


async def test_a_personal_skills_script_runs_in_the_sandbox(project, home):
    folder = skill(home / ".claude", "s", "!`sh ${CLAUDE_SKILL_DIR}/run.sh`").parent
    write(folder / "run.sh", "echo ran")
    async with scripted_session(project, call("skill", name="s")) as session:
        await session.prompt("go")
    assert outputs(session)[0].startswith("ran")
