"""Turns, as a person sees and steers them."""

import json
import re

from tests.support.model_server import Failure, Hold, call
from tests.support.sessions import write
from tests.support.terminal import ENTER, ESC, IDLE, LEFT, SHIFT_TAB, UP, ctrl

UNASKED = ("--mode", "accept-edits", "--allow", "bash")


def last_message(model):
    return json.dumps(model.requests[-1]["messages"][-1])


def test_a_task_shows_its_calls_diff_and_changes_and_can_be_undone(start, model, project):
    todos = [
        {"content": "Rename the title", "status": "completed"},
        {"content": "Tell the team", "status": "pending"},
    ]
    model.play(
        ["Let me **look**.", call("read", path="README.md")],
        call("edit", path="README.md", old_string="Demo", new_string="Better"),
        [call("todo", todos=todos), call("bash", command="seq 100 120; exit 3")],
        "All set.",
    )
    terminal = start(*UNASKED)
    terminal.enter("Rename it")
    terminal.wait_for("1 file changed", IDLE, "accept-edits mode", "context", "main")
    for shown in (
        "> Rename it\n\n● Let me look.\n\n✓ Read README.md  1 line",
        "  1 - # Demo\n  1 + # Better",
        "✗ Bash seq 100 120; exit 3  exit 3",
        "… 13 earlier lines (ctrl+o)\n  │ 113",
        "  ✓ Rename the title\n  ○ Tell the team",
        "M README.md  +1 -1",
    ):
        assert terminal.text.count(shown) == 1, shown

    before = terminal.text
    terminal.send(ctrl("o"))
    terminal.wait_for("command: seq 100 120", "  100\n  101")
    terminal.send(LEFT)
    terminal.wait_for("Edit  2 of 3")
    terminal.send("q")
    terminal.wait_for(IDLE)
    assert terminal.text.startswith(before.partition("────")[0])

    terminal.enter("/undo")
    terminal.wait_until(lambda: (project / "README.md").read_text() == "# Demo\n")


def test_escape_interrupts_and_gives_back_unread_steering(start, model):
    model.play(["Half a thought", Hold()], "Going on.")
    terminal = start()
    terminal.enter("Begin")
    terminal.wait_for("● Half a thought", "esc to interrupt")
    terminal.enter("and more")
    terminal.wait_for("queued: and more")
    terminal.send(ESC)
    terminal.wait_for("Interrupted")
    assert terminal.cursor == ("> and more", 10)

    terminal.send(ENTER)
    terminal.wait_for("Going on.", IDLE)
    assert terminal.text.count("Half a thought") == 1
    assert "Half a thought" in json.dumps(model.requests[-1])
    assert last_message(model).count("and more") == 1


def test_typing_during_a_turn_steers_it(start, model):
    model.play([hold := Hold(), call("glob", pattern="*")], "Used tabs.")
    terminal = start()
    terminal.enter("Format it")
    terminal.wait_until(hold.reached.is_set)
    terminal.enter("use tabs")
    terminal.enter("/clear")
    terminal.wait_for("queued: use tabs", "A turn is running")
    hold.release.set()
    terminal.wait_for("Used tabs.", IDLE)
    assert "✓ Glob *  1 file\n\n> use tabs\n\n● Used tabs." in terminal.text
    assert "queued" not in terminal.text
    assert len(model.requests) == 2
    assert "use tabs" in last_message(model)


def test_a_running_command_shows_its_output_and_escape_ends_it(start, model):
    model.play(call("bash", command="echo $((6 * 7)); sleep 600"))
    terminal = start(*UNASKED)
    terminal.enter("Run it")
    terminal.wait_for("│ 42", "Working…")
    terminal.send(ESC)
    terminal.wait_for("✗ Bash", "│ 42", "Interrupted.", IDLE)


def test_leaving_says_how_to_resume_and_resuming_shows_the_end(start, model):
    model.play(call("read", path="README.md"), "It is a *demo*.")
    first = start("What is this?")
    first.wait_for("It is a demo.", IDLE)
    first.send(ctrl("c"))
    first.wait_until(lambda: b"Press ctrl+c again to leave" in first.output)
    first.send(ctrl("c"), ctrl("c"))  # on a slow machine the first press has lapsed by now
    assert first.wait_for_exit() == 0
    assert IDLE not in first.text

    second = start(*re.search(r"treadle (--resume \w+)$", first.text)[1].split())
    assert "> What is this?\n\n✓ Read README.md\n\n● It is a demo." in second.text
    second.send(UP)
    second.enter(ctrl("u") + "/new")
    second.wait_for("Started a new session.", IDLE)
    second.enter("/resume")
    second.answer(ENTER)
    second.wait_for("Resumed", IDLE)
    second.enter("More")
    second.wait_for("● done")
    assert "What is this?" in json.dumps(model.requests[-1])


def test_what_waits_behind_a_change_of_session_reaches_the_next_one(start, model, home):
    write(home / ".claude/commands/greet.md", "Say hello.")
    terminal = start("--until", "true")
    terminal.send("/new", ENTER, "/greet", ENTER, "half typed")
    terminal.wait_for("Started a new session.", "● done", "> half typed", "passed")
    assert "Say hello." in json.dumps(model.requests[0])


def test_retries_and_failures_are_shown_and_the_session_goes_on(start, model):
    model.play(Failure(500, "busy", {"Retry-After": "0"}), Failure(401, "bad \x1b]0;key\x07"), "Hi")
    terminal = start()
    terminal.enter("Hello")
    terminal.wait_for("↻", "Retry 1 of", "✗", "/connect", IDLE)
    terminal.enter("Again")
    terminal.wait_for("● Hi")
    assert terminal.emulator.title.endswith("Treadle")


def test_a_background_child_has_a_row_and_starts_a_turn_when_it_ends(start, model):
    hold = Hold()
    parent = [call("task", prompt="Survey the docs", background=True), "Started.", "It found one."]
    child = [call("glob", pattern="*.md"), [hold, "One file."]]
    model.respond = lambda body: (child if "Survey" in str(body["messages"][1]) else parent).pop(0)
    terminal = start()
    terminal.enter("Delegate")
    terminal.wait_for("Started.", "agent-1 Survey the docs  1 call", "│ Glob *.md", IDLE)
    hold.release.set()
    terminal.wait_for("✓ agent-1 Survey the docs", "● It found one.", IDLE)
    assert "One file." not in terminal.text


def test_until_from_the_command_line_checks_the_first_prompt(launch, treadle, model):
    model.play("Nothing to do.", call("write", path="made", content="x"), "Made it.")
    terminal = launch("Make it", "--until", "test -f made", *UNASKED)
    terminal.wait_for("✓ Attempt 2 of 5", IDLE)
    assert "! Attempt 1 of 5" in terminal.text


def test_modes_change_by_key_and_by_picker_and_a_plan_is_approved(start, model):
    model.play(call("exit_plan_mode", plan="1. Do `this`"), "Doing it.")
    terminal = start()
    terminal.send(SHIFT_TAB)
    terminal.wait_for("accept-edits mode")
    terminal.enter("/mode")
    terminal.wait_for("accept-edits ✓")
    terminal.answer("3")
    terminal.wait_for("plan mode")
    terminal.enter("Plan it")
    terminal.wait_for("Carry out this plan?", "1. Do this")
    terminal.answer(ENTER)
    terminal.wait_for("Doing it.", IDLE)
    assert "plan mode" not in terminal.screen
