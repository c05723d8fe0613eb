import random
import subprocess

import pytest

from treadle.coder.diff import align, compare_file, merge, unified_diff


@pytest.mark.parametrize(
    ("base", "one", "other", "merged"),
    [
        (b"a\nb\nc\n", b"A\nb\nc\n", b"a\nb\nC", b"A\nb\nC"),
        (b"a\r\nb\r\n\xff\r\n", b"b\r\n\xff\r\n", b"a\r\nb\r\n\xff\r\nd", b"b\r\n\xff\r\nd"),
        (b"a\nb\nc\n", b"A\nb\nC\n", b"A\nb\nc\n", b"A\nb\nC\n"),
        (b"a\nb\n", b"A\nb\n", b"a\nB\n", None),
        (b"a\n", b"a\nb\n", b"a\nc\n", None),
        (b"x\nx\nx\nx\n", b"x\nx\nx\n", b"x\ny\nx\nx\nx\n", None),
    ],
)
def test_changes_merge_only_where_they_are_apart(base, one, other, merged):
    assert merge(base, one, other) == merge(base, other, one) == merged


def test_git_can_apply_every_diff(tmp_path):
    rng, patch, wanted = random.Random(0), b"", {}
    for number in range(200):
        old = [b"%d\n" % rng.randrange(6) for _ in range(rng.randrange(40))]
        new = list(old)
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randrange(3)] = [b"new\n"] * rng.randrange(3)
        before, after = (b"".join(lines) + rng.choice([b"", b"end"]) for lines in (old, new))
        if before != after:
            (tmp_path / str(number)).write_bytes(before)
            patch += unified_diff(before.decode(), after.decode(), str(number)).encode()
            wanted[str(number)] = after
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == wanted


@pytest.mark.parametrize(("size", "kinds"), [(30, 4), (900, 5), (900, 2000), (3000, 100_000)])
def test_stretches_cover_both_sides_and_the_same_ones_agree(size, kinds):
    rng = random.Random(size + kinds)
    for _ in range(10):
        old = [rng.randrange(kinds) for _ in range(size)]
        new = list(old)
        for _ in range(rng.randrange(1, 20)):
            at = rng.randrange(size)
            source = rng.randrange(size)
            new[at : at + rng.randrange(9)] = old[source : source + rng.randrange(9)]
        reached = (0, 0)
        for same, i1, i2, j1, j2 in align(old, new):
            assert (i1, j1) == reached != (i2, j2)
            assert not same or old[i1:i2] == new[j1:j2]
            reached = (i2, j2)
        assert reached == (len(old), len(new))


@pytest.mark.parametrize("period", [11_000, 50, 1])
def test_a_long_file_with_edits_far_apart_has_a_short_diff_and_merges(period):
    def version(*edited):
        lines = (b"edit %d" % n if n in edited else b"%d" % (n % period) for n in range(11_000))
        return b"\n".join(lines)

    diff = compare_file("long", version(), version(5, 10_990))
    assert (diff.added, diff.removed, len(diff.hunks)) == (2, 2, 2)
    assert merge(version(), version(5, 10_990), version(5_000)) == version(5, 5_000, 10_990)


def test_a_hunk_keeps_its_id_when_another_is_gone_and_is_safe_to_print():
    old = b"".join(b"%d\r\n" % number for number in range(30))
    second = old.replace(b"25", b"\x1b[2J\xff")
    both = compare_file("a", old, b"new\r\n" + second)
    [alone] = compare_file("a", old, second).hunks
    assert both.hunks[1].id == alone.id != both.hunks[0].id
    assert all(line.isprintable() for line in alone.lines)
    assert compare_file("a", None, b"\0").note == "binary"
