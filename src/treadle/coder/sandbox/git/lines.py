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


def configures_git(line: str) -> bool:
    """Whether it sets out to change git's settings. An install does that in passing."""
    return ".git/" in line or runs_git(line, "config|remote|submodule|maintenance")


def changes_hooks(line: str) -> bool:
    """The same for hooks."""
    return re.search(r"\.git/|hooks/|\.husky/|--git-(dir|path)|\blfs install", line) is not None
