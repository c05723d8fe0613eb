import pytest

from tests.support.sessions import scripted_session, write
from treadle.coder.files.mentions import MAX_MENTIONS, find_mentions, mention_of
from treadle.coder.project import Workspace


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("see @a.py, and (@a.py).", ["a.py"]),
        ("@a.py#L2-3 @a.py#L7. @a.py#L9-L4", [f"a.py (lines {n})" for n in ("2-3", "7-7", "4-9")]),
        (mention_of("my notes.md") + "#L1-2", ["my notes.md (lines 1-2)"]),
        ("@odd#L1", ["odd#L1"]),
        ("me@a.py @property @ @. @\0 @" + "x" * 5000, []),
    ],
)
def test_only_what_exists_is_a_mention(project, text, found):
    for name in ("a.py", "my notes.md", "odd#L1"):
        write(project / name, "")
    assert [str(each) for each in find_mentions(text, Workspace(project, project))] == found


async def entered(project, text, **options):
    """What the input becomes, and the warnings about it."""
    async with scripted_session(project, **options) as session:
        answer = await session.interpret(text)
        return answer, [notice.text for notice in session.take_notices()]


async def test_a_range_attaches_only_its_lines(project):
    write(project / "a.txt", "one\ntwo\nthree\nfour\n")
    answer, problems = await entered(project, "@a.txt#L2-3 @a.txt#L9")
    _, block = answer.turn.blocks
    assert block.source == "note"
    assert "2|two\n3|three\n" in block.text
    assert "four" not in block.text
    assert "the last line is 4" in problems[0]


async def test_a_denied_file_is_left_out_with_or_without_a_range(project):
    write(project / "private.txt", "hush")
    text = "@private.txt @private.txt#L1 @README.md"
    answer, problems = await entered(project, text, deny=("read(private.txt)",))
    assert answer.attached == ["README.md"]
    assert len(problems) == 2
    assert "hush" not in str([answer, problems])


async def test_the_number_of_attachments_is_bounded(project):
    names = [write(project / f"f{n}", "x").name for n in range(MAX_MENTIONS + 1)]
    answer, problems = await entered(project, " ".join(map(mention_of, names)))
    assert len(answer.attached) == MAX_MENTIONS
    assert problems == [f"Only the first {MAX_MENTIONS} mentions are attached."]
