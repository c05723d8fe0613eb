"""The four front ends only show what `coder/` does, so the same input makes the same turn."""

import shutil

import pytest

from tests.server.conftest import Server
from tests.support.command import wait_until
from tests.support.editor import connected
from tests.support.model_server import call
from tests.support.programs import ROOT
from tests.support.sessions import write
from tests.support.terminal import IDLE, Terminal


async def headless(treadle, text, last_words):
    run = treadle("-p", text)
    assert run.returncode == 0, run.stderr
    return run.stderr + run.stdout


async def terminal(treadle, text, last_words):
    with Terminal(treadle.project, size=(100, 40)) as screen:
        screen.wait_for(IDLE, "mock/model")
        screen.enter(text)
        screen.wait_for(last_words)
        return screen.text


async def server(treadle, text, last_words):
    served = Server(treadle.start("serve", "--addr", "127.0.0.1:0"))
    try:
        session = served.session()
        answer = session.post("/input", text=text)
        assert answer.is_success, answer.text
        wait_until(lambda: last_words in f"{answer.json()} {session.events()}")
        return f"{answer.json()} {session.events()}"
    finally:
        served.stop()


async def editor(treadle, text, last_words):
    async with connected() as client:
        await client.open(treadle.project)
        await client.say(text)
        return str(client.updates)


FRONT_ENDS = [headless, terminal, server, editor]
each_front_end = pytest.mark.parametrize("enter", FRONT_ENDS)


@pytest.mark.parametrize(
    ("text", "words"),
    [("Explain @plan.txt please", "Explain"), ("/explain and @README.md too", "Go through")],
)
async def test_the_same_input_makes_the_same_turn(treadle, model, project, text, words):
    write(project / "plan.txt", "the plan itself\n")
    write(project / ".claude/commands/explain.md", "Go through @plan.txt $ARGUMENTS")
    model.respond = lambda body: "All clear."
    sent = []
    for enter in FRONT_ENDS:
        await enter(treadle, text, "All clear.")
        sent.append([m for m in model.requests[-1]["messages"] if m["role"] == "user"])
    assert sent == [sent[0]] * 4
    assert words in str(sent[0])
    assert str(sent[0]).count("the plan itself") == 1
    assert ("# Demo" in str(sent[0])) == ("@README.md" in text)


@pytest.mark.parametrize("prompt", [[], ["Sum up"], ["/explain"]])
def test_piped_text_is_never_expanded(treadle, model, project, prompt):
    write(project / "plan.txt", "the plan itself\n")
    write(project / ".claude/commands/explain.md", "Go through $ARGUMENTS")
    piped = "/cost @plan.txt !`touch ran`"
    assert treadle("-p", *prompt, input=piped).returncode == 0
    assert piped in str(model.requests[0]["messages"][1:])
    assert "the plan itself" not in str(model.requests)
    assert not (project / "ran").exists()


def test_the_servers_prompts_stay_literal(treadle, model, project):
    served = Server(treadle.start("serve", "--addr", "127.0.0.1:0"))
    served.session().ask("/cost of @README.md")
    served.stop()
    assert "/cost of @README.md" in str(model.requests[0])
    assert "# Demo" not in str(model.requests[0])


@pytest.fixture
def outline(treadle, project):
    folder = treadle.config_path.with_name("extensions")
    folder.mkdir()
    shutil.copy(ROOT / "examples/extensions/outline.py", folder)
    write(project / "app.py", "class Shown:\n    def _inner(self): ...\n")
    write(project / "keys/vault.py", "def hidden_name(): ...\n")
    rules = {"deny": ["read(keys/**)"]}
    treadle.configure(permissions=rules, extensions={"outline": {"private": True}})


@each_front_end
async def test_an_extensions_path_tool_obeys_read_denials(treadle, model, outline, enter):
    model.play([call("outline", path="app.py"), call("outline", path="keys/vault.py")], "Finished.")
    shown = await enter(treadle, "Go", "Finished.")
    allowed, denied = model.results()
    assert allowed == "1: Shown\n2:     _inner"
    assert denied.startswith("Denied: keys/vault.py is forbidden by the deny rule read(keys/**)")
    assert "hidden_name" not in f"{shown} {model.requests}"
    rows = {
        headless: "> outline app.py",
        terminal: "✓ Outline app.py  2 names",
        server: "'kind': 'read', 'title': 'Outline', 'subject': 'app.py'",
        editor: "title='outline app.py'",
    }
    assert rows[enter] in shown


@each_front_end
async def test_an_extensions_command_answers(treadle, model, outline, enter):
    assert "1: Shown" in await enter(treadle, "/outline app.py", "_inner")
    assert model.requests == []


NOISY = """
print("loaded")
def install(session):
    session.subscribe(lambda event: event.type == "done" and print("\\x1b[2Jturn", "over"))
"""


def test_what_an_extension_prints_stays_out_of_the_answer(treadle, project):
    flags = ["--extension", write(project / "noisy.py", NOISY)]
    run = treadle("-p", *flags, "Go")
    assert (run.stdout, "loaded" in run.stderr) == ("done\n", True)
    assert treadle.events(*flags, "Go")[-1]["text"] == "done"


def test_what_an_extension_prints_is_a_notice_in_the_terminal(treadle, project):
    with Terminal(project, "--extension", str(write(project / "noisy.py", NOISY))) as screen:
        screen.wait_for(IDLE, "· loaded")
        screen.enter("Go")
        screen.wait_for("> Go", "· turn over")
