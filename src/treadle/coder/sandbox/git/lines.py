"""What a command line seems to do with git. A script or an alias escapes this."""

import re

#: The subcommands that can make new versions of files out of others.
COMBINING = "merge|pull|rebase|cherry-pick|revert|am"
#: All that can put other versions of files in place.
MOVING = f"{COMBINING}|switch|checkout|reset|stash|bisect|submodule"


def runs_git(line: str, subcommands: str) -> bool:
    """Whether a command line seems to run one of these subcommands, given as a pattern."""
    pattern = rf"\bgit\b[^\n;&|]*\s(?:{subcommands})\b"
    return "git" in line and re.search(pattern, line.replace("\\\n", " ")) is not None
