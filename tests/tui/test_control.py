"""Staying in control while a turn runs, and the keys and commands for daily work."""

import base64
import io
import json
import os
import re
import sys

import PIL.Image

from tests.support.command import git
from tests.support.model_server import Hold, call
from tests.support.sessions import write
from tests.support.terminal import ENTER, ESC, IDLE, TAB, UP, ctrl

UNASKED = ("--mode", "accept-edits", "--allow", "bash")


def prompts(model):
    return [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"]


def program(folder, name, script):
    """A stand-in on PATH for one of the desktop's programs. Returns the variables for it."""
    write(folder / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "DISPLAY": ":fake"}


def test_a_command_goes_to_the_background_and_its_output_can_be_watched(start, model, project):
    waits = "echo one; until test -e go; do sleep .05; done; echo tw$((1+1))o; sleep 600"
    model.play(call("bash", command=waits), "Moving on.")
    terminal = start(*UNASKED)
    terminal.enter("Build")
    terminal.wait_for("│ one", "ctrl+b")
    terminal.send(ctrl("b"))
    terminal.wait_for("Moving on.", "◌ job-1", IDLE)
    terminal.send(ctrl("t"))
    terminal.wait_for("other jobs", "  one")
    (project / "go").touch()
    terminal.wait_for("  tw2o")
    terminal.send("q")
    terminal.wait_for(IDLE)
    terminal.enter("/tasks job-1")
    terminal.wait_for("job-1 is running", "  one\n  tw2o")

    terminal.enter("/new")
    terminal.wait_for("This stops the background work", "job-1")
    terminal.answer("2")
    terminal.wait_for("Stayed in this session", "◌ job-1")
    terminal.send(ctrl("d"))
    terminal.wait_for("again to stop job-1 and leave")
    terminal.send(ctrl("d"))
    terminal.wait_for_exit()
    assert "Stopping the background work: job-1" in terminal.text


def test_a_subagent_goes_to_the_background_and_still_reports(start, model):
    hold = Hold()
    model.play(call("task", prompt="Dig"), [hold, "Found gold."], "Meanwhile.", "Thanks.")
    terminal = start()
    terminal.enter("Delegate")
    terminal.wait_until(hold.reached.is_set)
    terminal.send(ctrl("b"))
    terminal.wait_for("Meanwhile.", IDLE)
    hold.release.set()
    terminal.wait_for("Thanks.")
    assert "Found gold." in json.dumps(model.requests[-1])


def test_follow_ups_wait_for_the_turn_and_can_be_edited_or_dropped(start, model):
    model.play([hold := Hold(), "First."], "Second.", "Third.")
    terminal = start()
    terminal.enter("Begin")
    terminal.wait_until(hold.reached.is_set)
    terminal.send("never mind", TAB, "then test", TAB, "then sip", TAB)
    terminal.wait_for("next: never mind", "next: then test", "next: then sip")
    terminal.enter("/queue drop 1")
    terminal.wait_for("Dropped: never mind")
    terminal.send(UP, "\x7f\x7fhip", ENTER)
    terminal.wait_for("next: then ship")
    hold.release.set()
    terminal.wait_for("Third.", IDLE)
    assert prompts(model) == ["Begin", "then test", "then ship"]
    assert len(model.requests) == 3


def test_follow_ups_are_held_after_an_interruption_and_outlive_a_kill(start, model):
    model.play(["Working", Hold()])
    terminal = start()
    terminal.enter("Begin")
    terminal.wait_for("● Working")
    terminal.send("deploy", TAB)
    terminal.wait_for("next: deploy")
    terminal.send(ESC)
    terminal.wait_for("Interrupted", "held: deploy")
    terminal.process.kill()

    terminal = start("-c")
    terminal.wait_for("held: deploy")
    assert len(model.requests) == 1
    terminal.enter("/queue send")
    terminal.wait_for("> deploy", "● done")


def test_commands_work_during_a_turn_and_an_aside_stays_out_of_it(start, model):
    hold = Hold()
    look = call("read", path="README.md")
    changes = [call("write", path="a.txt", content="fresh\n"), call("bash", command="echo made >b")]
    model.play(changes, [hold, look], Hold(), "It is a demo.")
    terminal = start(*UNASKED, size=(80, 50))
    terminal.enter("Begin")
    terminal.wait_until(hold.reached.is_set)
    terminal.enter("/btw never mind")
    terminal.wait_until(lambda: len(model.requests) == 3 and "Running /btw" in terminal.screen)
    terminal.send(ESC)  # it stops the question, and not the turn
    terminal.wait_for("Working…")
    terminal.enter("/btw what is this project")
    terminal.wait_for("It is a demo.")
    assert "Begin" in json.dumps(model.requests[-1])
    terminal.enter("/model mock/other")
    terminal.enter("/effort high")
    terminal.wait_for("Effort: high, from the next round")
    terminal.enter("!echo $((6 * 7))")
    terminal.wait_for("\n42\n", "esc to interrupt")
    terminal.enter("/diff")
    terminal.wait_until(lambda: terminal.text.count("+ fresh") == 2 and "+ made" in terminal.text)
    hold.release.set()
    terminal.wait_for("● done")
    last = model.requests[-1]
    assert (last["model"], last["reasoning_effort"]) == ("other", "high")
    assert "42" in json.dumps(last["messages"][-1])
    assert not re.search("this project|is a demo", json.dumps(last["messages"][1:]))


def test_a_shell_command_has_the_real_terminal_and_editor(start, project, tmp_path):
    script = 'printf "Message? "; read words </dev/tty; echo "$words" > "$1"'
    terminal = start(env=program(tmp_path, "editor", script) | {"EDITOR": "editor"})
    terminal.enter("!git commit --amend")
    terminal.wait_for("Message?")
    terminal.enter("A better start")
    terminal.wait_for("] A better start", IDLE)
    assert git(project, "log", "--format=%s") == "A better start"


def test_all_of_a_long_command_can_be_read(start, model):
    model.play(call("bash", command=f"true {'&& true ' * 20}&& echo the-end >/dev/null"))
    terminal = start(*UNASKED, size=(44, 30))
    terminal.enter("Go")
    terminal.wait_for("● done")
    assert "the-end" in terminal.text


def test_a_code_block_is_copied_as_its_source_over_ssh_and_on_a_desktop(start, model, tmp_path):
    code = f"if é:\n\tcurl {'--retry ' * 20}"
    model.respond = lambda body: f"**Run**:\n```sh\n{code}\n```"
    desktop = program(tmp_path, "xclip", f"cat > {tmp_path}/copied")
    terminal = start("Help", env=desktop | {"SSH_CONNECTION": "somewhere"})
    terminal.wait_for("if é:", IDLE)
    assert f"curl {'--retry ' * 19}" in re.sub(r"\x1b\[[\d;]*m", "", terminal.output.decode())
    terminal.enter("/copy")
    terminal.answer("1")
    terminal.wait_for("Sent 2 lines")
    assert b"\x1b]52;c;" + base64.b64encode(code.encode()) + b"\a" in terminal.output
    assert not (tmp_path / "copied").exists()

    terminal = start("-c", "--fork", env=desktop)
    terminal.wait_for("Another session")
    terminal.enter("/copy all")
    terminal.wait_for("Copied 5 lines")
    assert (tmp_path / "copied").read_text() == f"**Run**:\n```sh\n{code}\n```"


def test_an_image_is_pasted_from_the_clipboard(start, model, tmp_path):
    PIL.Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "png")
    script = f'case "$*" in *TARGETS) cat {tmp_path}/types;; *) cat {tmp_path}/image;; esac'
    (tmp_path / "image").write_bytes(png.getvalue())
    terminal = start(env=program(tmp_path, "xclip", script))
    terminal.send(ctrl("v"))
    terminal.wait_for("holds no image")
    write(tmp_path / "types", "TARGETS\nimage/png\n")
    terminal.send("See", ctrl("v"))
    terminal.wait_for("> See [Image #1]")
    terminal.send(ENTER)
    terminal.wait_for("● done")
    assert base64.b64encode(png.getvalue()).decode() in json.dumps(model.requests[-1])


def test_the_full_view_is_searched_across_calls(start, model):
    model.play(call("bash", command="seq 500 900"), call("bash", command="echo x777x"))
    terminal = start(*UNASKED)
    terminal.enter("Count")
    terminal.wait_for("● done", IDLE)
    terminal.send(ctrl("o"), "/777", ENTER)
    terminal.wait_for("match 2 of 3", "x777x")
    terminal.send("N")
    terminal.wait_for("match 1 of 3", "776\n  777\n  778")


def test_the_title_shows_the_state_and_a_question_notifies(start, model):
    model.play([hold := Hold(), call("bash", command="true", sandbox=False)])
    terminal = start("--name", "Fix login")

    def title_is(state):
        terminal.wait_until(lambda: terminal.emulator.title == f"{state} · Fix login · Treadle")

    title_is("Ready")
    terminal.enter("Go")
    title_is("Working")
    hold.release.set()
    title_is("Needs you")
    terminal.wait_until(lambda: b"\x1b]9;Treadle: Fix login: Run this command?" in terminal.output)
    terminal.answer("1")
    title_is("Ready")
    terminal.enter("/quit")
    terminal.wait_for_exit()
    assert terminal.emulator.title == ""


def test_vim_keys_are_a_setting(start, treadle, model):
    treadle.configure(terminal={"vim": True, "title": False})
    terminal = start()
    terminal.send("fix the bug", ESC)
    terminal.wait_for("NORMAL")
    terminal.send("bbcwa", ENTER)
    terminal.wait_for("● done")
    assert prompts(model) == ["fix a bug"]
    assert b"\x1b]2;" not in terminal.output


def test_a_plan_is_approved_with_a_note_or_edited_or_done_in_a_fresh_context(start, model):
    terminal = start()

    def approve(*keys):
        model.play(call("exit_plan_mode", plan="Paint it"), reply := f"Done {len(model.requests)}.")
        terminal.enter("/mode plan")
        terminal.enter("Think hard")
        terminal.wait_for("Carry out this plan?")
        terminal.answer(keys[0])
        if keys[1:]:
            terminal.wait_for("esc back")
            terminal.send(*keys[1:])
        terminal.wait_for(reply, IDLE, "default mode")
        return json.dumps(model.requests[-1]["messages"][1:])

    assert "Use blue" in approve("2", "Use blue", ENTER)
    assert "Paint it red" in approve("3", " red", ENTER)
    fresh = approve("4")
    assert "Paint it" in fresh
    assert "Think hard" not in fresh


def test_findings_are_ticked_and_fixed(start, model, project):
    write(project / "a.py", "x = 1\n")
    found = [
        {"file": "a.py", "line": n, "severity": "low", "title": f"Flaw {n}"} for n in (1, 2, 3)
    ]
    model.play(json.dumps({"findings": found}), "Fixed.")
    terminal = start(size=(80, 40))
    terminal.enter("/review")
    terminal.wait_for("3 findings", "Fix which findings?")
    terminal.answer("13", ENTER)
    terminal.wait_for("Fixed.")
    assert re.findall(r"Flaw \d", prompts(model)[-1]) == ["Flaw 1", "Flaw 3"]


def test_a_note_is_shown_and_the_memory_is_edited_in_the_editor(start, model):
    model.play(call("remember", note="Use tabs"))
    edit = "import sys; p = open(sys.argv[1], 'a'); p.write('- Never push')"
    terminal = start(env={"EDITOR": f'{sys.executable} -c "{edit}"'})
    terminal.enter("Learn")
    terminal.wait_for("Remembered: Use tabs", "● done", IDLE)
    terminal.enter("/memory edit")
    terminal.wait_for("The notes are in")
    terminal.enter("/memory ")
    terminal.wait_for("1. Use tabs\n  2. Never push")


def test_a_worktree_session_is_named_picked_undone_and_merged(start, launch, model, project):
    model.play(*(r for n in "ab" for r in (call("write", path=n, content=n), f"Wrote {n}.")))
    terminal = start("--worktree=login", *UNASKED)
    terminal.enter("/rename Login fix")
    for name in "ab":
        terminal.enter(f"Write {name}")
        terminal.wait_for(f"Wrote {name}.", IDLE, "treadle/login")
    terminal.enter("/quit")
    terminal.wait_for_exit()
    assert "treadle merge login" in terminal.text

    terminal = launch("--resume")
    terminal.wait_for("Login fix", "done · treadle/login")
    terminal.answer(ENTER)
    terminal.wait_for("Wrote b.", IDLE)
    terminal.enter("/undo")
    terminal.enter("/merge ")
    terminal.wait_for("Merged treadle/login into main")
    assert git(project, "ls-files").split() == ["README.md", "a"]


def test_best_of_applies_the_winner_as_a_turn_that_is_undone(start, model, project):
    def respond(body):
        wrote = any(message["role"] == "tool" for message in body["messages"])
        return "Tried." if wrote else [hold, call("write", path=body["model"], content="x")]

    hold = Hold()
    model.respond = respond
    terminal = start(*UNASKED, size=(80, 40))
    terminal.enter('/best-of mock/bad,mock/good --attempts 1 "test -f good" Make it')
    terminal.wait_until(lambda: len(model.requests) == 2)
    terminal.enter("be brief")
    terminal.wait_until(lambda: "> be brief\n\n" in terminal.text)
    hold.release.set()
    terminal.wait_for("failed", "passed, applied", "1 file changed", IDLE)
    assert ["be brief" in json.dumps(body) for body in model.requests[2:]] == [True, True]
    assert git(project, "status", "--short") == "?? good"
    terminal.enter("/undo")
    terminal.wait_until(lambda: not (project / "good").exists())
