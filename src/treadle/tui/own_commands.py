"""What only the terminal can do: `/copy`, and `!command` on the person's real terminal."""

import re

from rich.text import Text

from treadle.coder import Answer, Choice, CodingSession
from treadle.coder.shell import Shell
from treadle.errors import ConfigError
from treadle.llm.text import clip, strip_controls
from treadle.tools import CallView
from treadle.tui import messages
from treadle.tui.calls import Call, whole_output
from treadle.tui.display import Display
from treadle.tui.lines import INDENT, count

MAX_NOTE_CHARACTERS = 20_000


async def copy_command(session: CodingSession, display: Display, arguments: str) -> Answer:
    """/copy: the last reply as the model wrote it, or one of its code blocks."""
    from treadle.tui.markdown import code_blocks

    replies = (m.text for m in reversed(session.conversation.messages) if m.role == "assistant")
    if not (reply := next(filter(str.strip, replies), "")):
        raise ConfigError("there is no reply to copy yet")
    blocks = {str(number): block for number, block in enumerate(code_blocks(reply), 1)}
    if blocks and not arguments:
        choices = [Choice(n, block.strip()[:60], _size(block)) for n, block in blocks.items()]
        return Answer(text="Copy what?", choices=[*choices, Choice("all", "The whole reply")])
    if arguments not in ("", "all", *blocks):
        raise ConfigError(f"the last reply has {count(len(blocks), 'code block')}: try /copy all")
    # Control characters could act on the terminal that this is pasted into.
    text = strip_controls(blocks.get(arguments, reply))
    if await display.copy(text):
        return Answer(text=f"Copied {_size(text)}.")
    return Answer(text=f"Sent {_size(text)} to the terminal's clipboard, if it allows that.")


async def run_own_command(session: CodingSession, display: Display, command: str) -> Call:
    """Run `!command` as the person: unconfined, and beyond undo. The model is told the output."""
    from treadle.tui.handover import run_on_terminal

    call = Call(CallView("execute", "Bash", command), {"command": command})
    shell = session.get(Shell)
    workspace = session.workspace
    display.print(messages.said(command, display.width, ("! ", "shell")))
    if re.search(r"(?<![&\\])&$", command):  # it would die with the terminal that it is lent
        finished = await shell.run(command, workspace, timeout=None, sandbox=False)
        status = finished.exit_code
        output = finished.output
        display.print(whole_output(output, display.width), joined=True)
    else:
        import shutil

        argv = [shutil.which("bash") or "/bin/sh", "-c", command]
        with display.lend():
            handed = await run_on_terminal(
                argv, workspace.cwd, shell.environment | dict(workspace.variables)
            )
        status = handed.exit_code
        output = handed.output
        display.type_ahead(handed.unread)
    call.end(output, "failed" if status else "ok")
    if status:
        display.print([Text(f"{INDENT}exit code {status}", "bad")], joined=True)
    told = clip(strip_controls(output), MAX_NOTE_CHARACTERS)
    session.note(f"The user ran this command (exit code {status}):\n$ {command}\n{told}".rstrip())
    await session.save()
    return call


def _size(text: str) -> str:
    return count(len(text.splitlines()), "line")
