"""Writing a session out as Markdown, or as a trajectory."""

import contextlib
import os
from pathlib import Path
from typing import Literal

import msgspec

from treadle.errors import ConfigError, TreadleError
from treadle.llm.text import to_json
from treadle.session import Transcript, to_atif, to_markdown


def export_session(transcript: Transcript, form: Literal["markdown", "atif"]) -> bytes:
    """A stored session in that form. A trajectory has those of its subagents in it."""
    if form == "markdown":
        return to_markdown(transcript).encode()
    path = transcript.path
    subagents = []
    for child in sorted((path.with_suffix("") / "agents").glob(f"*{path.suffix}")):
        with contextlib.suppress(TreadleError):  # it was killed before its first line was whole
            subagents.append(Transcript(child))
    return msgspec.json.format(to_json(to_atif(transcript, subagents))) + b"\n"


def write_export(transcript: Transcript, target: Path) -> Path:
    """Write a new file at `target`, or in it if it is a folder. Nothing is ever overwritten."""
    path = target
    if os.path.isdir(target):
        path = target / f"session-{transcript.path.stem}.md"
        number = 1
        while os.path.lexists(path):
            number += 1
            path = target / f"session-{transcript.path.stem}-{number}.md"
    try:
        with path.open("xb") as file:
            file.write(to_markdown(transcript).encode())
    except FileExistsError:
        raise ConfigError(f"{path} exists: give another name") from None
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from error
    return path
