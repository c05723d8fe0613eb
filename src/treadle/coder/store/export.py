"""Writing a session out as Markdown."""

import os
from pathlib import Path

from treadle.errors import ConfigError
from treadle.session import Transcript, to_markdown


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
