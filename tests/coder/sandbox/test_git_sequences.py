"""Random sequences of everyday git commands end alike in a plain shell and through Treadle.

TREADLE_TEST_SEEDS=0:200 runs those seeds, and for longer, in place of the usual few.
"""

import itertools
import os
import random

import pytest

from tests.coder.sandbox.harness import once
from tests.coder.sandbox.worlds import DENIALS, LAYOUTS, build, restore, save, shell, state

#: Three branches, on which each kind of special file is changed, added and deleted.
ORIGIN = """
git config --global protocol.file.allow always
git init -qb main seed && cd seed && mkdir -p vault .claude/hooks .husky
for f in a.txt b.txt $SPECIAL; do seq 20 > $f; done
change() {
  for f in $2; do [ ! -e $f ] || sed -i "$1s/.*/$3/" $f; done; git add -A; git commit -qm $3
}
change 1 a.txt Start; git switch -qc one; change 2 "a.txt $SPECIAL" One
for f in $ADDED; do mkdir -p $(dirname $f); echo '{}' > $f; done; change 9 b.txt Add
git switch -qc two main; change 18 "b.txt $SPECIAL" Two; rm -f $REMOVED; change 2 a.txt Remove
git switch -q main; change 12 b.txt Main; cd ..; git clone -q --bare seed origin.git
"""
HIDDEN = ("vault/key vault/old .env.sample", "vault/deep/new .env.new", "vault/old")
SETTINGS = (".claude/hooks/check .claude/hooks/old", ".mcp.json", ".claude/hooks/old")
HOOKS = (".husky/note .husky/old", ".husky/new", ".husky/old")
STEPS = """
git switch -q {branch}
git switch -q {branch} && git status --short && git switch -q -
git checkout -q --detach {commit}
git switch -qc b{n} {commit}
git merge -q {commit}
git merge -q --squash {commit} && git commit -qm Squash{n}
git pull -q --no-rebase origin {branch}
git pull -q --rebase origin {branch}
git rebase -q {commit}
git cherry-pick {commit}
git revert --no-edit {commit}
git reset -q --hard {commit}
git reset -q {commit}
git reset -q --soft HEAD~1 && git commit -qm Again{n}
echo {n} >> a.txt
echo {n} >> b.txt && git commit -qam Edit{n}
echo {n} > new{n}.txt && git add -A && git commit -qm New{n}
echo {n} >> a.txt && git stash -q && git switch -q {branch} && git stash pop -q
git stash -qu
git stash pop -q
git checkout -q -- . && git clean -fdq
git checkout -q {commit} -- .
git restore --source {commit} a.txt vault
git commit -q --amend -m Amend{n}
"""
AFTER_A_CONFLICT = (
    "git merge --abort || git rebase --abort || git cherry-pick --abort || git reset -q --hard",
    "git add -A && (git rebase --continue || git commit -qm Resolved)",
)
#: Commands pass over changes to hidden files by design, so the user deals with those.
TIDY = """
changed=$(git status --porcelain -uall --no-renames vault '.env.*' | grep '^.[^ ]' | cut -c 4-)
test -z "$changed" || ! git add -A -- $changed
"""
KINDS = ("bubblewrap", "landlock", "bubblewrap", "landlock-alone")
SEEDS = os.environ.get("TREADLE_TEST_SEEDS", "0:3")


def next_job(chance, number, listing):
    if any(line.startswith("u ") for line in listing):
        return chance.choice(AFTER_A_CONFLICT)
    branch = chance.choice(["one", "two", "main", "work"])
    commit = chance.choice(["origin/one", "origin/two", "origin/main", "HEAD"])
    commit += chance.choice(["", "", "~1"])
    return chance.choice(STEPS.strip().split("\n")).format(branch=branch, commit=commit, n=number)


@pytest.mark.usefixtures("same_dates")
@pytest.mark.parametrize("seed", range(*map(int, SEEDS.split(":"))))
async def test_a_sequence_ends_as_it_does_outside(bench, tmp_path, seed):
    chance = random.Random(seed)
    layout = list(LAYOUTS)[seed % 3]
    denied, settings, hooks = (not (seed // 3) & bit for bit in (4, 2, 1))
    kind = chance.choice(KINDS)
    special = itertools.compress((HIDDEN, SETTINGS, HOOKS), (True, settings, hooks))
    lists = (" ".join(names) for names in zip(*special, strict=True))
    world, folder = build(
        tmp_path, "SPECIAL='{}' ADDED='{}' REMOVED='{}'".format(*lists) + ORIGIN, layout
    )
    if hooks:
        shell("git config core.hooksPath .husky", folder)
    save(world)
    expected = []
    listing = []
    for number in range(10 if "TREADLE_TEST_SEEDS" in os.environ else 4):
        job = next_job(chance, number, listing)
        code = shell(job, folder).returncode
        files, listing = state(folder)
        tidied = denied and shell(TIDY, folder).returncode != 0
        expected.append((job, code, files, listing, tidied))
    restore(world)

    rules = DENIALS if denied else {}
    opened = await bench(kind, folder=folder, options={"mode": "default"}, permissions=rules)
    opened.user.answer = once
    story = f"{kind}, {layout}"
    for job, code, files, listing, tidied in expected:
        opened.user.asked.clear()
        result = await opened.call(command=job)
        story += f"\n$ {job}\n{[q.summary for q in opened.user.asked]}\n{result.output}"
        found = state(folder)
        assert (result.details.get("exit_code"), found[0], found[1]) == (code, files, listing), (
            story
        )
        assert not opened.user.asked or denied or hooks, story
        if tidied:
            shell(TIDY, folder)
