"""A project with sessions in every state, and a walk through every screen of the page."""

import itertools

from playwright.sync_api import expect

from tests.support.browser import script
from tests.support.command import git, wait_until
from tests.support.model_server import Failure, call
from tests.web.steps import box, button, go, menu

SETTINGS = {
    "model": "mock/scripted",
    "models": {"mock/scripted": {"price": {"input": 3, "output": 15}}},
}
CHECK = "python3 -B -m unittest"
MONEY = '''\
"""Amounts of money, in whole cents."""


def parse(text):
    """Read an amount such as "12.50"."""
    return int(float(text) * 100)


def show(cents):
    """Write an amount with two decimals."""
    sign = "-" if cents < 0 else ""
    whole, part = divmod(abs(cents), 100)
    return f"{sign}{whole}.{part:02}"


def total(amounts):
    return sum(amounts)


def split(cents, people):
    """Share an amount out evenly."""
    return [cents // people] * people
'''
EXACT = (
    MONEY.replace('cents."""\n', 'cents."""\n\nfrom decimal import Decimal\n')
    .replace("float(text)", "Decimal(text)")
    .replace(
        'evenly."""\n    return [cents // people] * people',
        'evenly, without losing a cent."""\n    share, extra = divmod(cents, people)\n'
        "    return [share + (place < extra) for place in range(people)]",
    )
)
TESTS = """\
import unittest

from ledger.money import parse, split


class Money(unittest.TestCase):
    def test_parsing_is_exact(self):
        self.assertEqual(parse("19.99"), 1999)

    def test_a_split_loses_nothing(self):
        self.assertEqual(split(100, 3), [34, 33, 33])
"""
REPORT = """\
Cents were lost in **two** places, and both are fixed:

| Function | Input | Before | Now |
|---|---|--:|--:|
| `parse` | `"19.99"` | 1998 | 1999 |
| `split` | 100 among 3 | 99 | 100 |

```python
share, extra = divmod(cents, people)  # the first `extra` people pay one more
```
"""


def _todos(*states):
    steps = ("Reproduce the lost cent", "Fix parse() and split()", "Run the tests")
    return call(
        "todo", todos=[{"content": c, "status": s} for c, s in zip(steps, states, strict=True)]
    )


def prepare(web, model, project):
    """Commit a small project, and leave its sessions in every state. Returns their ids by name."""
    (project / "ledger").mkdir()
    (project / "ledger/money.py").write_text(MONEY)
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add money")
    versions = itertools.cycle(["VERSION = '1.0'\n", "MAJOR = 1\nVERSION = f'{MAJOR}.0'\n"])
    model.respond = script(
        cent=[
            [
                "I will reproduce it with a test first.",
                _todos("in_progress", "pending", "pending"),
                call("read", path="ledger/money.py"),
                call("write", path="test_money.py", content=TESTS),
                call("bash", command=f"{CHECK} 2>&1 | grep -E '^(Assert|FAILED)'; exit 1"),
            ],
            [
                call("write", path="ledger/money.py", content=EXACT),
                _todos("completed", "completed", "completed"),
            ],
            REPORT,
        ],
        CSV=[["It needs a package.", call("bash", command="pip install 'tablib>=3'")]],
        currencies=[
            call("exit_plan_mode", plan="## Currencies\n\n1. Add a `Currency` type.\n2. Test it.")
        ],
        rounding=[call("ask_user", question="How should halves round?", choices=["Up", "To even"])],
        Profile=[
            [
                _todos("completed", "in_progress", "pending"),
                call("bash", command="echo Watching; sleep 600", background=True),
                call("bash", command="echo 'Loaded 40,000 entries'; sleep 600", timeout=600),
            ]
        ],
        changelog=[Failure(400, "The model is not available on this plan")],
        version=[lambda body: call("write", path="version.py", content=next(versions)), "Added."],
    )
    apart = {"mode": "yolo"}
    plans = {
        "attempts": ("Add a version number", "done", apart | {"worktree": "version"}),
        "failed": ("Write the changelog", "failed", {}),
        "review": ("Find the cent that totals lose", "done", apart | {"worktree": "lost-cent"}),
        "working": ("Profile the monthly report", "working", apart | {"worktree": "profile"}),
        "question": ("Choose a rule for rounding", "waiting", {}),
        "plan": ("Support several currencies", "waiting", {"mode": "plan"}),
        "approval": ("Export entries as CSV", "waiting", {}),
    }
    checks = {"attempts": {"until": "test -f version.py", "best_of": 2}, "review": {"until": CHECK}}
    sessions = {}
    for name, (task, status, options) in plans.items():
        sessions[name] = session = web.session(task, **options, **checks.get(name, {}))
        wait_until(lambda session=session, status=status: web.status(session) == status)
    return sessions


def visit_screens(page, web, sessions):
    """Yields each screen's name while the page shows it."""
    page.goto(web.url)
    page.get_by_text("Sign in from your terminal").wait_for()
    yield "signed-out"
    page.goto(web.link)
    expect(page.locator("a.session")).to_have_count(len(sessions))
    is_wide = page.viewport_size["width"] > 900
    if not is_wide:
        yield "list"
    page.get_by_role("link", name="New session").click()
    yield "start"

    for name, mark in {
        "approval": ".request .command",
        "plan": ".request ol",
        "question": ".request .choices",
        "failed": ".ending .callout",
        "working": ".tail:visible",
    }.items():
        go(page, sessions[name])
        page.locator(mark).wait_for()
        yield name
    box(page).fill("/re")
    page.get_by_role("option").filter(has_text="/rewind").wait_for()
    yield "completion"
    box(page).fill("")

    go(page, sessions["attempts"], "/attempts")
    page.locator(".attempt .string-token").first.wait_for()
    yield "attempts"
    go(page, sessions["failed"], "/changes/session")
    page.get_by_text("No changes").wait_for()
    yield "no-changes"
    go(page, sessions["review"])
    page.get_by_role("link", name="Review").wait_for()
    yield "conversation"

    page.get_by_role("link", name="Changes").click()
    button(page.get_by_role("group", name="ledger/money.py"), "Comment on line 8").click()
    page.keyboard.type('What should this do with "0.005"? Please raise ValueError, and test it.')
    page.locator(".files .keyword-token").first.wait_for()
    yield "unified"
    button(page, "Save comment").click()
    if is_wide:
        button(page, "Split").click()
        page.locator(".split .keyword-token").first.wait_for()
        page.get_by_role("group", name="test_money.py").locator(".keyword-token").first.wait_for()
        yield "split"
    page.get_by_role("button", name="Send review").click()
    yield "send-review"
    page.keyboard.press("Escape")
    menu(page, "Undo the last turn")
    page.locator("dialog .line").first.wait_for()
    yield "undo"
    page.keyboard.press("Escape")
    button(page, "Session actions").click()
    yield "menu"
    page.keyboard.press("Escape")
    page.keyboard.press("?")
    yield "shortcuts"
    page.keyboard.press("Escape")
