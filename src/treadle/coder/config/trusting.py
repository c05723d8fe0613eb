"""Giving and taking back trust in a project."""

import json
import os
from pathlib import Path

from treadle.coder.config.document import FORMAT_VERSION
from treadle.coder.config.loading import Stack
from treadle.coder.config.proposals import TrustRequest, record_path, trusted_digests
from treadle.coder.places import project_root
from treadle.errors import ConfigError
from treadle.storage import replace_file


def trust_request(cwd: Path) -> TrustRequest:
    """All that the project's files ask for and the user has not agreed to. It may be nothing."""
    stack = Stack(cwd)
    return TrustRequest(stack.root, stack.pending, stack.trusted and not stack.pending)


def pending_trust(cwd: Path) -> TrustRequest | None:
    """What to ask the user about before opening the project, if anything."""
    request = trust_request(cwd)
    return request if request.proposals else None


def trust(cwd: Path, shown: TrustRequest | str) -> None:
    """Agree to the request, or its digest, that the user saw. It holds for later `Project`s.

    Raises `ConfigError` if the files have changed since.
    """
    from treadle.coder.config.saving import locked

    request = trust_request(cwd)
    if request.digest != (shown if isinstance(shown, str) else shown.digest):
        raise ConfigError("the project's files changed after they were shown: look at them again")
    path = record_path(request.root)
    with locked(path):
        digests = trusted_digests(request.root) or {}
        digests |= {proposal.key: proposal.digest for proposal in request.proposals}
        record = {"version": FORMAT_VERSION, "root": str(request.root), "trusted": digests}
        replace_file(path, json.dumps(record, indent=2).encode() + b"\n")


def revoke_trust(cwd: Path) -> bool:
    """Returns whether there was any to take back."""
    try:
        record_path(project_root(Path(os.path.realpath(cwd)))).unlink()
    except FileNotFoundError:
        return False
    return True
