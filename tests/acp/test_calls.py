import random

from treadle.acp.calls import diff_content, fenced
from treadle.coder.diff import unified_diff

LINES = ["a\n", "b\n", "\n", "@@ -1 +1 @@\n", "-- c\n", "+d\n", "\\ e\n", "f\u2028g\n"]


def test_a_diffs_hunks_turn_the_old_text_into_the_new():
    chance = random.Random(1)
    for _ in range(300):
        before, after = (
            "".join(chance.choices(LINES, k=chance.randrange(4))) + chance.choice(["", "end"])
            for _ in range(2)
        )
        if before != after:
            [hunk] = diff_content(unified_diff(before, after, "f"), "/f")
            assert (hunk.old_text, hunk.new_text) == (before, after)


def test_a_new_file_has_no_old_text():
    [hunk] = diff_content(unified_diff(None, "a\n", "f"), "/f")
    assert (hunk.old_text, hunk.new_text) == (None, "a\n")


def test_output_cannot_close_its_fence():
    assert fenced("```\n\x1b[31m# big") == "````\n```\n# big\n````"
