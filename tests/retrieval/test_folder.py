import os

import pytest

from tests.support.command import git
from tests.support.pdf import make_pdf
from treadle.errors import ConfigError
from treadle.retrieval import AutoChunker, read_folder


def write(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text("text")


def ids(*arguments):
    return [document.id for document in read_folder(*arguments)]


def test_ignored_hidden_and_linked_files_are_left_out(project, tmp_path):
    write(project, "docs/a.md", "docs/a.log", "build/out.txt", ".env", "new/b.txt", "inner/c.tmp")
    (project / ".gitignore").write_text("build/\n*.log\n")
    git(project / "inner", "init", "-q")
    (project / "inner/.gitignore").write_text("*.tmp\n")
    write(tmp_path, "outside.txt")
    (project / "link.txt").symlink_to(tmp_path / "outside.txt")
    (project / "loop").symlink_to(project)
    os.mkfifo(project / "pipe")
    assert ids(project) == ["README.md", "docs/a.md", "new/b.txt"]
    assert ids(project / "docs") == ["a.md"]
    assert ids(project, "*.md") == ["README.md", "docs/a.md"]


def test_an_ignored_folder_is_read_when_it_is_the_one_asked_for(project):
    write(project, "data/a.txt", "data/deep/b.txt")
    (project / ".gitignore").write_text("data/\n")
    assert ids(project / "data") == ["a.txt", "deep/b.txt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_is_read_as_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("grün €5\r\n".encode(encoding))
    [document] = read_folder(tmp_path)
    assert (document.text, document.metadata) == ("grün €5\r\n", {"path": "a.txt"})


def test_one_stray_byte_does_not_garble_the_rest_of_a_utf8_file(tmp_path):
    (tmp_path / "a.txt").write_bytes("grün 東京 ".encode() + b"caf\xe9")
    assert [document.text for document in read_folder(tmp_path)] == ["grün 東京 café"]


def test_each_skipped_file_is_reported(tmp_path):
    (tmp_path / "logo.png").write_bytes(b"\x89PNG\0")
    (tmp_path / "long.txt").write_text("x" * 11)
    skipped = {}
    assert not list(read_folder(tmp_path, max_bytes=10, on_skip=skipped.__setitem__))
    assert skipped == {"logo.png": "not text", "long.txt": "larger than 10 bytes"}


def test_html_is_read_as_its_text_in_its_own_encoding(tmp_path):
    page = (
        '<meta charset="shift_jis"><title>Guide</title><script>track()</script><nav>Home</nav>'
        '<h2>Fees</h2><p>東京 &amp; <a href="/long/address">Oslo</a></p>'
    )
    (tmp_path / "a.HTML").write_bytes(page.encode("shift_jis"))
    [document] = read_folder(tmp_path)
    assert document.text == "# Guide\n\n## Fees\n\n東京 & Oslo"
    assert AutoChunker().chunk(document)[-1].metadata["section"] == "Guide > Fees"


def test_a_pdf_is_read_by_page_and_what_has_no_text_is_logged(tmp_path, caplog):
    files = {
        "a.pdf": make_pdf("# 1 rule", "", "Refunds take a week."),
        "scan.pdf": make_pdf(""),
        "locked.pdf": make_pdf("Secret", password="x"),
        "cut.pdf": make_pdf("Text")[:60],
        "app.html": b"<script>render()</script>",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "link.pdf").symlink_to("a.pdf")
    [document] = read_folder(tmp_path, "*.pdf", "*.html", "*.dcox", max_bytes=100)
    assert [c.metadata["section"] for c in AutoChunker().chunk(document)] == ["Page 1", "Page 3"]
    for said in ("on page 2", "a scan", "password", "damaged", "scripts", "a link", "'*.dcox'"):
        assert said in caplog.text


def test_a_missing_folder_is_an_error_and_not_an_empty_one(tmp_path):
    with pytest.raises(ConfigError, match="not a folder"):
        ids(tmp_path / "missing")


def test_no_program_of_the_folders_own_runs(project, tmp_path, monkeypatch):
    write(project, "secret.log")
    (project / ".gitignore").write_text("*.log\nbin/\n")
    planted = project / "bin/git"
    planted.parent.mkdir()
    planted.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    planted.chmod(0o755)
    git(project, "config", "core.fsmonitor", str(planted))
    monkeypatch.setenv("PATH", f"bin:{planted.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "another.git"))
    assert ids(project) == ["README.md"] and not (tmp_path / "ran").exists()
