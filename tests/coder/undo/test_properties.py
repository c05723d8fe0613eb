"""Random work by tools, commands and the user."""

import random
import shlex

import pytest

from tests.coder.undo.harness import bash, contents, write
from tests.support.command import git
from treadle.testing import call

NAMES = ["a", "b.txt", "crlf.txt", "private", "d", "d/a", "d/e", "d/e/f.txt", "sp ace", "é"]
TEXTS = ["", "one\n", "one\r\ntwo\r\n", "mixed\r\nends\n", "no newline", "$Id$\n"]


def random_command(rng):
    one, other = (shlex.quote(name) for name in rng.sample(NAMES, 2))
    return rng.choice(
        [
            f"printf %s {shlex.quote(rng.choice(TEXTS))} > {one}",
            f"printf '\\0\\377{rng.random()}\\r\\n' >> {one}",
            f"sed -i s/one/two/ {one}",
            f"rm -rf {one}",
            f"rm -rf {other}; mv {one} {other}",
            f"cp -pR {one} {other}",
            f"chmod {rng.choice(['700', '750', '711', '2775', '777'])} {one}",
            f"rm -rf {one}; mkdir -p {one}",
            f"rm -rf {one}; ln -s {other} {one}",
            f"touch -t 200001010000 {one}",
        ]
    )


def random_calls(rng):
    path = rng.choice(NAMES)
    read = call("read", path=path)
    return rng.choice(
        [
            [bash(random_command(rng))],
            [bash("; ".join(random_command(rng) for _ in range(4)))],
            [read, write(path, rng.choice(TEXTS))],
            [read, call("edit", path=path, old_string="one", new_string="1", replace_all=True)],
        ]
    )


@pytest.fixture
def repository(project):
    (project / ".gitattributes").write_text("* text=auto ident\n")
    (project / "d/e").mkdir(parents=True)
    for name in ("a", "crlf.txt", "private", "d/a", "d/e/f.txt"):
        (project / name).write_bytes(b"one\r\n" + name.encode() + b"\r\n")
    (project / "private").chmod(0o600)
    git(project, "add", ".")
    git(project, "commit", "-qm", "Files")
    return project


def prune_everything(project):
    git(project, "checkout", "-q", "--orphan", "empty")
    git(project, "read-tree", "--empty")
    git(project, "branch", "-qD", "main")
    git(project, "reflog", "expire", "--expire=now", "--all")
    git(project, "gc", "-q", "--prune=now")


@pytest.mark.usefixtures("either_pace")
@pytest.mark.parametrize("seed", range(8))
async def test_undo_and_redo_give_identical_bytes_and_modes(repository, agent, seed):
    rng, states = random.Random(seed), [contents(repository)]
    for _ in range(4):
        await agent.turn(*(random_calls(rng) for _ in range(rng.randint(1, 5))), failing=True)
        if (state := contents(repository)) != states[-1]:
            states.append(state)
    assert len(states) > 1
    prune_everything(repository)

    for state in reversed(states[:-1]):
        report = await agent.undo()
        assert (contents(repository), report.ok) == (state, True), report.text
    for state in states[1:]:
        report = await agent.redo()
        assert (contents(repository), report.ok) == (state, True), report.text
    report = await agent.undo_since(0)
    assert contents(repository) == states[0], report.text


@pytest.mark.parametrize("seed", range(8))
async def test_no_line_that_the_user_wrote_is_ever_lost(repository, agent, seed):
    rng = random.Random(seed)

    def user():
        path = repository / rng.choice(NAMES)
        if path.parent.is_dir() and not path.is_dir() and not path.is_symlink():
            old, line = path.read_bytes() if path.exists() else b"", b"<%d>\n" % rng.getrandbits(40)
            path.write_bytes(rng.choice([old + line, line + old]))

    def users_lines():
        data = b"\n".join(data or b"" for _, data in contents(repository).values())
        return {part.partition(b">")[0] for part in data.split(b"<")[1:]}

    script = [step for _ in range(6) for step in (user, random_calls(rng), user)]
    await agent.turn(*script, failing=True)
    user()
    lines, after = users_lines(), contents(repository)
    assert lines
    report = await agent.undo()
    assert users_lines() >= lines, report.text
    await agent.redo()
    assert contents(repository) == after
