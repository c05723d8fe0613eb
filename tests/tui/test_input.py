"""The input box in the real program."""

import base64
import json
import re
import stat
from pathlib import Path

from tests.support.sessions import scripted_session, write
from tests.support.terminal import BACKSPACE, DOWN, ENTER, IDLE, LEFT, TAB, UP, ctrl, pasted

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def sent(model):
    return model.requests[-1]["messages"][-1]["content"]


def test_a_paste_is_one_draft_until_enter(start, model):
    terminal = start()
    terminal.send("a\x1b[200~one\r\n\ttw")
    terminal.wait_for("> a")
    terminal.send("o\r/quit\n\x1b[201~")
    terminal.wait_for("> aone\n      two\n  /quit\n")
    long = "".join(f"line {n:014}\n" for n in range(10_000))
    terminal.send(pasted(long))
    terminal.wait_for("[Pasted #1, 10,000 lines]")
    assert not model.requests

    terminal.send(ENTER)
    terminal.wait_for("● done", "more characters")
    assert sent(model) == "aone\n\ttwo\n/quit\n" + long.rstrip()


def test_typing_shows_while_the_session_opens_and_is_kept_for_it(launch, treadle, model, project):
    (project / "slow.py").write_text(
        "import asyncio, os\n"
        "async def install(session):\n"
        "    while not os.path.exists('go'):\n"
        "        await asyncio.sleep(0.01)\n"
    )
    terminal = launch("--extension", "slow.py")
    terminal.wait_for("Treadle")
    terminal.send("firsx", BACKSPACE, "t", ENTER, "second")
    terminal.wait_for("> first\n  second")
    assert not model.requests

    (project / "go").touch()
    terminal.wait_for("● done", "> second", "mock/model")
    assert sent(model) == "first"


def test_the_real_cursor_follows_wide_and_combined_characters(launch, treadle):
    terminal = launch(size=(13, 24))  # ten cells for the text
    terminal.wait_for("> Ask")
    terminal.send("ab東京e\u0301")
    terminal.wait_until(lambda: terminal.cursor == ("> ab東京é", 9))
    terminal.send(LEFT, LEFT, BACKSPACE)
    terminal.wait_until(lambda: terminal.cursor == ("> ab京é", 4))
    terminal.send("一二三四五")
    terminal.wait_until(lambda: terminal.cursor == ("  五京é", 4))


def test_mentions_complete_and_attach_files_and_images(start, model, project):
    write(project / "src/deep/payment notes.py", "secret_sauce = 1\n")
    write(project / ".gitignore", "built/\n")
    write(project / "built/payment.py", "")
    (project / "shot 1.png").write_bytes(PNG)
    terminal = start()
    terminal.send("See @pymnt")
    terminal.wait_for("❯ src/deep/payment notes.py")  # noqa: RUF001
    assert "built/" not in terminal.screen
    terminal.send(TAB, pasted(f"'{project}/shot 1.png'"), "by @nobody", ENTER)
    terminal.wait_for("↳ attached src/deep/payment notes.py", "● done")
    message = json.dumps(sent(model))
    assert "secret_sauce = 1" in message
    assert base64.b64encode(PNG).decode() in message


def test_slash_completion_describes_every_command_and_runs_the_chosen(start, model, project):
    write(project / ".claude/commands/greet.md", "---\ndescription: Say hello\n---\nHi $ARGUMENTS")
    terminal = start()
    terminal.send("/gre")
    terminal.wait_for("/greet", "Say hello")
    terminal.send(TAB, "all", ENTER)
    terminal.wait_for("● done", IDLE)
    assert "Hi all" in sent(model)
    terminal.enter("/cos")
    terminal.wait_for("> /cost", "Cache read")
    terminal.enter("/costs now")
    terminal.wait_for("Did you mean /cost?")
    terminal.enter("/clr")  # too loose a guess to act on
    terminal.wait_until(lambda: terminal.cursor[0] == "> /clear")
    terminal.enter(ctrl("u") + "/help")
    terminal.wait_for("shift+tab", IDLE)
    assert re.search("/greet +Say hello", terminal.text)
    assert "The context is empty" not in terminal.text
    terminal.enter("/quit")
    assert terminal.wait_for_exit() == 0


async def test_the_manual_lists_every_command(project):
    manual = (Path(__file__).parents[2] / "docs/using/terminal.md").read_text()
    async with scripted_session(project) as session:
        assert [name for name in session.commands if not re.search(f"`/{name}[ `]", manual)] == []


def test_a_shell_command_is_the_users_own_and_the_model_is_told(start, model, project):
    terminal = start()
    terminal.enter("!echo $((6 * 7)) | tee mine; exit 2")
    terminal.wait_for("\n42\n  exit code 2", IDLE)
    terminal.enter("!echo $((7 * 7)); sleep 600")
    terminal.wait_for("\n49")
    terminal.send(ctrl("c"))
    terminal.wait_for("exit code 130", IDLE)
    terminal.enter("!echo $((8 * 8)); until test -e go; do sleep .05; done")
    terminal.wait_for("\n64")
    terminal.enter("Why?")  # typed ahead, and never read by the command
    terminal.wait_for("\nWhy?")
    assert not model.requests

    (project / "go").touch()
    terminal.wait_for("> Why?", "● done", IDLE)
    assert "(exit code 2):\n$ echo $((6 * 7)) | tee mine; exit 2\n42" in str(sent(model))
    terminal.enter("/undo")
    terminal.enter("/quit")
    terminal.wait_for_exit()
    assert (project / "mine").exists()


def test_history_outlives_the_program_and_is_private(start, home):
    first = start()
    first.send("first line\\", ENTER, "second", ctrl("j"), "third", ENTER)
    first.wait_for("● done", IDLE)
    first.enter("/quit")
    first.wait_for_exit()
    (stored,) = (home / ".local/share/treadle/history").iterdir()
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600

    second = start()
    second.send("draft", UP)
    second.wait_for("> /quit")
    second.send(DOWN)
    second.wait_for("> draft")
    second.send(ctrl("r"), "THIRD first", ENTER)
    second.wait_for("> first line\n  second\n  third\n")


def test_the_editor_gets_the_terminal_and_its_failure_loses_nothing(start, tmp_path):
    script = 'read word; [ "$word" != fail ] && echo "$(cat "$1") $word" >"$1"'
    editor = write(tmp_path / "editor", f"echo editing; {script}")
    terminal = start(env={"EDITOR": f"sh {editor}"})
    terminal.send("start", ctrl("g"))
    terminal.wait_for("editing")
    assert terminal.modes == terminal.modes_at_start
    terminal.enter("more")
    terminal.wait_for("> start more")
    terminal.send(ctrl("g"))
    terminal.wait_until(lambda: terminal.text.count("editing") == 2)
    terminal.enter("fail")
    terminal.wait_for("status 1", "> start more\n")
