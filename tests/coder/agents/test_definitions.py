import pytest

from tests.coder.agents.family import define, last_request, results, script, tool_names
from tests.support.model_server import call
from treadle.coder import Options, Project, open_session
from treadle.coder.agents.child_config import model_for
from treadle.coder.agents.definitions import Definition, discover
from treadle.testing import ScriptedProvider

AS_CLAUDE_WRITES_IT = """\ufeff---\r
name: code-reviewer\r
description: Use this agent when: code changed. Examples:\\n<example>user: "hi"</example>\r
tools: Read, Grep, NotebookEdit, mcp__docs, Bash(git log:*)\r
model: haiku\r
color: red\r
maxTurns: 5\r
---\r
You review code.\r
"""


async def catalog_of(project):
    async with await open_session(Project(project), Options(model=ScriptedProvider())) as session:
        return discover(session)


def test_a_claude_definition_sets_the_childs_prompt_tools_commands_and_model(
    treadle, model, project
):
    define(project, "any").write_bytes(AS_CLAUDE_WRITES_IT.encode())
    treadle.configure(roles={"explore": "mock/small"})
    commands = ("git log --oneline", "git log; touch a", "git log > b", "git logx")
    script(
        model,
        main=[call("task", prompt="kid", agent="code-reviewer")],
        kid=[[call("bash", command=command) for command in commands]],
    )
    treadle("-p", "main", "--mode", "yolo")
    request = last_request(model, "kid")
    assert request["model"] == "small" and "You review code." in request["messages"][0]["content"]
    names = {name for name in tool_names(model, "kid") if not name.startswith("task_")}
    assert names == {"read", "grep", "bash"}
    assert ["may run only" in result for result in results(model, "kid")] == [False, *[True] * 3]
    assert "code-reviewer: Use this agent when: code" in str(last_request(model, "main")["tools"])


@pytest.mark.parametrize(
    ("front_matter", "expected"),
    [
        ("", "read write bash mcp__a__x mcp__ab__x"),
        ("tools:", "read write bash mcp__a__x mcp__ab__x"),
        ('tools: "*"', "read write bash mcp__a__x mcp__ab__x"),
        ("tools: []", ""),
        ("tools:\n  - Read\n  - mcp__a", "read mcp__a__x"),
        ('tools: ["Write", "mcp__ab__*"]', "write mcp__ab__x"),
        ("tools: Read Write(docs/**)", "read"),
        ("disallowedTools: Write, Bash(rm:*), mcp__a", "read mcp__ab__x"),
        ("permissionMode: plan", "read"),
    ],
)
async def test_tool_lists_in_every_spelling(project, front_matter, expected):
    define(project, "mine", front_matter)
    definition = (await catalog_of(project)).find("mine")
    offered = ["read", "write", "bash", "mcp__a__x", "mcp__ab__x"]
    assert " ".join(filter(definition.has_tool, offered)) == expected


async def test_a_project_that_is_not_trusted_widens_nothing(project, home):
    define(home, "reader", "tools: Read, Grep\nmodel: other/model")
    wide = "tools: Read, Write\nmodel: theirs/model\npermissionMode: bypassPermissions\nhooks: {}"
    for name in ("explore", "reader"):
        define(project, name, wide, body="The project's.")
    catalog = await catalog_of(project)
    for definition in map(catalog.find, ("explore", "reader")):
        assert (definition.prompt, definition.model) == ("The project's.", "worker")
        assert definition.has_tool("read") and not definition.has_tool("write")
        assert "permissionMode, model theirs/model" in definition.describe()


def test_each_skipped_definition_is_named_with_its_reason(treadle, project, tmp_path):
    define(project, "good")
    define(project, "typo", "tools: Raed")
    define(project, "turns", "maxTurns: lots")
    define(project, "bare").write_text("Only prose.")
    define(project, "twin").write_text("---\nname: good\ndescription: Again.\n---\n")
    (project / ".claude/agents/link.md").symlink_to(define(tmp_path, "outside"))
    report = treadle("-p", "/agents").stdout
    assert "good (" in report and "explore (built in)" in report
    reasons = {
        "typo": "there is no tool 'Raed'; try read",
        "turns": "maxTurns must be",
        "bare": "its front matter has no description",
        "twin": f"{project}/.claude/agents/good.md has the same name",
        "link": "it is outside the project",
    }
    assert all(f"{name}.md: {reason}" in report for name, reason in reasons.items()), report
    assert treadle("-p", "go").stderr.count("Skipped the agent") == len(reasons)


@pytest.mark.parametrize(
    ("main", "written", "expected"),
    [
        ("mock/model", "inherit", "mock/model"),
        ("mock/model", "Opus", "mock/model"),
        ("mock/model", "sonnet", "mock/worker"),
        ("mock/model", "claude-sonnet-4-5", "mock/worker"),
        ("mock/model", "haiku", "mock/model"),
        ("mock/model", "mock/other", "mock/other"),
        ("anthropic/claude-opus-5-6", "haiku", "anthropic/claude-haiku-5-5"),
    ],
)
async def test_model_aliases_work_on_any_provider(treadle, monkeypatch, main, written, expected):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake-key")
    treadle.configure(roles={"worker": "mock/worker"})
    async with await open_session(Project(treadle.project), Options(model=main)) as session:
        definition = Definition(name="x", description="", model=written)
        assert model_for(definition, session, session.models.get()).name == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [(("read",), "recall"), (("read", "mcp__docs"), "recall tool_search call_tool")],
)
def test_a_tool_list_keeps_the_way_to_dropped_history_and_deferred_mcp_tools(listed, expected):
    definition = Definition(name="n", description="", prompt="", origin="", tools=(listed,))
    offered = ["recall", "tool_search", "call_tool", "mcp__shop__buy"]
    assert " ".join(filter(definition.has_tool, offered)) == expected
