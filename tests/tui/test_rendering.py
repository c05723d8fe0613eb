"""Markdown, diffs and events as rows, without a terminal."""

import random

import pytest

from tests.support.sessions import scripted_session
from tests.support.terminal import Paper
from treadle.llm import Message, Notice, TextDelta, ThinkingDelta, Usage
from treadle.runner.batch import OUTCOME_UNKNOWN
from treadle.runner.events import AssistantMessage, Compacted, ToolEnd, ToolProgress, ToolStart
from treadle.tools import CallView
from treadle.tui.diffs import diff_rows, diff_stat
from treadle.tui.display import Display
from treadle.tui.feed import Feed
from treadle.tui.footer import Footer
from treadle.tui.messages import notice
from treadle.tui.streaming import MAX_PENDING_CHARACTERS, MarkdownStream, markdown_rows

DOCUMENT = """\
# Title
Use `List<T>` or Map<K, V>, see [docs](https://example.org).

Steps:
1. one
2. two
   - inner

     more

~~~~python
def f():

    ~~~
~~~~
After
===

| a | 名前 |
|--:|---|
| 100 | x |

> quoted
"""
SHOWN = """\
Title

Use List<T> or Map<K, V>, see docs
(https://example.org).

Steps:
1. one
2. two
   • inner

     more

  def f():

      ~~~

After

  a  名前
───  ────
100  x

│ quoted"""


def text_of(rows):
    return "\n".join(row.plain.rstrip() for row in rows)


def streamed(source, chance, width=40):
    stream, rows, at = MarkdownStream(), [], 0
    while at < len(source):
        step = chance.randint(1, 12)
        rows += stream.feed(source[at : at + step], width)
        stream.preview(width)
        at += step
    return rows + stream.finish(width)


def test_markdown_looks_the_same_however_it_arrives():
    assert text_of(markdown_rows(DOCUMENT, 40)) == SHOWN
    for seed in range(10):
        assert text_of(streamed(DOCUMENT, random.Random(seed))) == SHOWN


def test_any_mixture_of_blocks_keeps_its_words_in_order_and_fits():
    chance = random.Random(3)
    starts = [
        "",
        "",
        "- ",
        "1. ",
        "  - ",
        "> ",
        "# ",
        "    ",
        "```\n",
        "\n",
        "---\n",
        "| a |\n|-|\n| ",
    ]
    for _ in range(100):
        source = "".join(f"{chance.choice(starts)}w{n}x 東京\n" for n in range(12))
        rows = streamed(source, chance, width=30)
        words = [word for word in text_of(rows).split() if word.startswith("w")]
        assert words == [f"w{n}x" for n in range(12)], source
        assert all(row.cell_len <= 30 for row in rows)


@pytest.mark.parametrize(
    ("start", "piece"),
    [("```py\n", "x = 1\n"), ("", "- x\n"), ("", "x "), ("", "x"), ("|a|\n|-|\n", "|x|\n")],
)
def test_an_endless_block_is_not_held_back(start, piece):
    stream, chunk = MarkdownStream(), piece * (1000 // len(piece))
    rows = [row for text in [start] + [chunk] * 14 for row in stream.feed(text, 40)]
    rest = stream.finish(40)
    assert text_of(rows + rest).count("x") == chunk.count("x") * 14
    assert text_of(rest).count("x") <= MAX_PENDING_CHARACTERS // len(piece)


def test_a_string_that_spans_streamed_lines_stays_a_string():
    stream = MarkdownStream()
    stream.feed('```python\nx = """\n', 40)
    (row,) = stream.feed("return 1\n", 40)
    assert {span.style for span in row.spans} == {"code.string"}


def test_a_table_too_wide_for_its_columns_becomes_records():
    table = (
        "| Name | Purpose | Owner |\n|-|-|-|\n| alpha_service | serves requests | the web team |"
    )
    assert text_of(markdown_rows(table, 30)) == (
        "Name: alpha_service\nPurpose: serves requests\nOwner: the web team"
    )


def test_a_diff_is_read_by_its_counts_and_spells_out_control_characters():
    diff = (
        "--- a/q.sql\n+++ b/q.sql\n@@ -9,2 +9,2 @@\n--- old\n+++ new\x1b[8m\n same\n"
        "@@ -20 +20,0 @@\n-gone\n\\ No newline at end of file\n"
    )
    assert text_of(diff_rows(diff, 40, names=True)).split("\n") == [
        "  q.sql",
        "   9 - -- old",
        r"   9 + ++ new\x1b[8m",
        "  10   same",
        "   ⋮",
        "  20 - gone",
        r"  \ No newline at end of file",
    ]
    assert diff_stat(diff).plain == "+1 -2"


def test_every_file_of_a_diff_is_named_before_what_is_said_of_it():
    diff = (
        "diff --git a/new b/new\nnew file mode 100644\n--- /dev/null\n+++ b/new\n"
        "@@ -0,0 +1 @@\n+a\n"
        "diff --git a/my b/logo.png b/my b/logo.png\n[binary, too large or not saved]\n"
        "diff --git a/run.sh b/run.sh\nold mode 100644\nnew mode 100755\n"
    )
    assert text_of(diff_rows(diff, 40, names=True)).split("\n\n") == [
        "  new\n  new file mode 100644\n  1 + a",
        "  my b/logo.png\n  [binary, too large or not saved]",
        "  run.sh\n  old mode 100644\n  new mode 100755",
    ]


async def shown_for(project, *events):
    async with scripted_session(project) as session:
        display = Display(paper := Paper())
        display.base = feed = Feed(session, display)
        for event in events:
            feed.on_event(event)
            display.paint()
        return paper.text.strip()


async def test_a_retry_voids_the_reply_so_far(project):
    again = [
        Notice("Retry 1", "retry"),
        TextDelta("Sec"),
        AssistantMessage(Message.assistant("Second")),
    ]
    assert await shown_for(project, TextDelta("First try"), *again) == "↻ Retry 1.\n\n● Second"
    assert await shown_for(project, TextDelta("First\n\ntry"), *again) == (
        "● First\n\n↻ Retry 1. The unfinished reply above is dropped.\n\n● Second"
    )


async def test_the_stored_reply_wins_over_its_preview(project):
    stored = AssistantMessage(Message.assistant("Reading."))
    assert await shown_for(project, TextDelta('Reading. {"name": "read"'), stored) == "● Reading."


async def test_only_a_command_that_was_interrupted_is_shown_so(project):
    start = ToolStart("1", "bash", {"command": "make"}, CallView("execute", "Bash", "make"))
    stopped = ToolEnd("1", "bash", OUTCOME_UNKNOWN, True, outcome="interrupted")
    assert await shown_for(project, start, stopped) == "✗ Bash make  interrupted"
    words = "Interrupted builds: 0"
    ended = (ToolProgress(id="1", text=words), ToolEnd("1", "bash", words, False))
    assert await shown_for(project, start, *ended) == f"✓ Bash make\n  │ {words}"


async def test_thinking_is_short_while_it_runs_and_one_row_afterwards(project):
    thinking = ThinkingDelta("**Planning** " + "step " * 200)
    assert len((await shown_for(project, thinking)).split("\n")) == 3
    thought, _, answer, _, news = (
        await shown_for(
            project,
            thinking,
            AssistantMessage(Message.assistant("Hi")),
            Compacted("manual", 40, 3, ""),
        )
    ).split("\n")
    assert thought.startswith("∴ Planning step")
    assert (answer, news) == ("● Hi", "· Compacted the conversation: 40 messages to 3.")


async def test_the_footer_reports_cost_and_cache(project):
    async with scripted_session(project, effort="high") as session:
        session.usage = Usage(input_tokens=100, cache_read_tokens=300, cost=1.5)
        await (footer := Footer(session)).update()
        for width in (40, 120):
            rows = footer.render(width)
            assert all(row.cell_len <= width for row in rows)
            assert all(part in text_of(rows) for part in ("high", "$1.50", "75% cached", "main"))


def test_a_long_address_in_a_notice_stays_in_one_piece():
    address = "https://example.org/?state=" + "x" * 80
    rows = notice(f"Open {address} to sign in.", "info", 40)
    assert [row.plain for row in rows] == ["· Open", address, "  to sign in."]


@pytest.mark.parametrize("shape", ["```sh\n{}\n```", "Run `{}` now.", "- First `{}`, then rest"])
@pytest.mark.parametrize("words", [4, 30])
def test_a_command_is_never_broken_into_rows(shape, words):
    command = "curl" + " --retry" * words
    rows = streamed(shape.format(command), random.Random(words))
    assert any(command in row.plain for row in rows)
    assert all(row.cell_len <= 40 for row in rows if command not in row.plain)


def test_an_address_is_never_broken_but_prose_without_spaces_is():
    address = "https://example.org/" + "part/" * 25
    rows = markdown_rows(f"See {address} or [this]({address}). {'東京' * 30}", 40)
    assert [row.plain.strip("().") for row in rows if row.cell_len > 40] == [address, address]
