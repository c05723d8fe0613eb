import pytest

from tests.support.model_server import Hold, call
from tests.support.terminal import ARMED, ENTER, ESC, IDLE, UP, ctrl


@pytest.fixture(autouse=True)
def without_a_sandbox(treadle):
    """So that commands and edits ask, on any machine."""
    treadle.configure(sandbox={"enabled": False})


def touch(name):
    return call("bash", command=f"touch {name}")


def test_a_call_is_allowed_once_or_always_or_edited_or_denied(start, model, project):
    model.play(touch("a"), touch("b"), touch("c"), touch("d"), touch("d"), "Finished.")
    terminal = start()
    terminal.enter("Go")
    terminal.wait_for("Run this command?", "$ touch a")
    assert terminal.emulator.bells == 1
    terminal.answer(ENTER)

    terminal.wait_for("$ touch b")
    terminal.answer("4")
    terminal.wait_for("Say what it should do")
    terminal.enter("not that one")

    terminal.wait_for("$ touch c")
    terminal.answer("3")
    terminal.wait_for("Edit the command", "> touch c")
    terminal.enter("hanged")

    terminal.wait_for("$ touch d", "Always allow here", "bash(touch")
    terminal.answer("2")
    terminal.wait_for("Finished.", IDLE)
    assert {path.name for path in project.glob("[a-d]*")} == {"a", "changed", "d"}
    assert model.results()[1].startswith("Denied: not that one")


def test_typing_goes_on_into_the_draft_and_escape_denies_and_stops(start, model, project):
    model.play([hold := Hold(), touch("a"), call("glob", pattern="*")])
    terminal = start()
    terminal.enter("Go")
    terminal.wait_until(hold.reached.is_set)
    terminal.send("step ")
    terminal.wait_for("> step")
    hold.release.set()
    terminal.wait_until(lambda: terminal.send("y") or "$ touch a" in terminal.screen)
    terminal.answer(ESC)
    terminal.wait_for("Interrupted", "> step y")
    assert not (project / "a").exists()
    assert "Glob" not in terminal.text
    assert len(model.requests) == 1


def test_a_review_hides_nothing_however_long_or_strange(start, model, project):
    command = "touch [red]safe\x1b[2K\rrm -rf \u202egpj " + "x" * 100
    lines = "".join(f"line {n}\n" for n in range(200))
    model.play(call("bash", command=command), call("write", path="long.txt", content=lines))
    terminal = start(size=(60, 24))
    terminal.enter("Go")
    terminal.wait_for(ARMED, r"$ touch [red]safe\x1b[2K\rrm -rf \u202egpj")
    assert "x" * 100 in terminal.screen.replace("\n  ↪ ", "")
    terminal.send("3")
    terminal.wait_for("Edit the arguments", r"\u001b[2K\r")
    terminal.enter("junk")
    terminal.wait_for("That cannot be used")
    terminal.send(ctrl("c"))
    terminal.wait_for("Deny, with a reason")
    terminal.send(UP, ENTER)
    terminal.wait_for("Say what it should do")
    terminal.send(ENTER)

    terminal.wait_for("Write this file?", "printed in full above", ARMED)
    assert all(terminal.text.count(f"+ line {n}\n") == 1 for n in range(200))
    assert not (project / "long.txt").exists()


def test_requests_from_several_children_queue(start, model, project):
    def respond(body):
        first, answered = body["messages"][1]["content"], body["messages"][-1]["role"] == "tool"
        if answered:
            return "Over."
        names = [name for name in ("left", "right") if f"Make {name}" in str(first)]
        return (
            touch(*names)
            if names
            else [call("task", prompt=f"Make {n}") for n in ("left", "right")]
        )

    model.respond = respond
    terminal = start()
    terminal.enter("Go")
    terminal.wait_for("agent-", "Run this command?", "1 more waiting", ARMED)
    first, second = ("left", "right") if "touch left" in terminal.screen else ("right", "left")
    terminal.send(ENTER, ENTER)  # the second must not answer the next request
    terminal.wait_for(f"$ touch {second}", ARMED)
    terminal.wait_until((project / first).exists)
    assert not (project / second).exists()
    terminal.send("1")
    terminal.wait_for("● Over.", "✓ Agent Make left  1 call", IDLE)
    assert (project / second).exists()


def test_the_models_question_takes_a_choice_or_own_words_or_is_skipped(start, model):
    ask = call("ask_user", question="Which store?", choices=["SQLite", "Postgres"])
    model.play(
        ask,
        call("ask_user", question="Which port?"),
        call("ask_user", question="Why?", choices=["a"]),
        "Finished.",
    )
    terminal = start()
    terminal.enter("Go")
    terminal.wait_for("Which store?", "3. Answer in your own words")
    terminal.answer("2")
    terminal.wait_for("Which port?", "1. Answer in your own words")
    terminal.answer(ENTER)
    terminal.wait_for("Which port?", "esc back")
    terminal.enter("5433")
    terminal.wait_for("Why?", "2. Answer in your own words")
    terminal.answer(ESC)
    terminal.wait_for("Finished.")
    chosen, typed, skipped = model.results()
    assert (chosen, typed) == ("The user answered: Postgres", "The user answered: 5433")
    assert skipped.startswith("The user gave no answer.")
