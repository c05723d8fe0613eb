"""Take the README's picture from the real program, against a scripted model on loopback."""

import argparse
import itertools
import os
import tempfile
from html import escape
from pathlib import Path

from tests.support.command import Command, git
from tests.support.model_server import ModelServer, call
from tests.support.terminal import IDLE, Terminal
from treadle.headless.demo import BUG, FILES, FIX

CELL = 8.4
ROW = 19
MARGIN = 20
TITLE_BAR = 26
#: The default foreground and background.
PAPERS = {"dark": ("#dcdfe4", "#16181d"), "light": ("#24292f", "#ffffff")}
FONTS = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
DRAWN = {
    "─": (0, ROW // 2, CELL, 1),
    "━": (0, ROW // 2 - 1, CELL, 3),
    "│": (CELL // 2, 0, 1, ROW),
    "█": (0, 0, CELL, ROW),
    "▀": (0, 0, CELL, ROW / 2),
    "▄": (0, ROW / 2, CELL, ROW / 2),
}
TEST = "python3 -B -m unittest"
ANSWER = """\
Fixed. `median()` returned the upper of the two middle values for a list of even length, and now \
returns their **mean**. Both tests pass."""


def svg_of(terminal: Terminal) -> str:
    """Every character is placed in its cell, so the picture holds in any monospaced font."""
    emulator = terminal.emulator
    ink, paper = PAPERS[terminal.background]
    rows = emulator.all_rows()[: terminal.text.count("\n") + 1]
    width = emulator.columns * CELL + 2 * MARGIN
    height = len(rows) * ROW + TITLE_BAR + 2 * MARGIN
    shapes = [f'<rect width="{width:g}" height="{height}" rx="10" fill="{paper}"/>']
    shapes += [f'<circle cx="{24 + 20 * n}" cy="22" r="6" fill="#8885"/>' for n in range(3)]
    for y, cells in enumerate(rows):
        runs = itertools.groupby(range(emulator.columns), key=lambda x, cells=cells: cells[x][1:])
        for _, run in runs:
            shapes += _shapes([(x, cells[x]) for x in run], TITLE_BAR + MARGIN + y * ROW, ink)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:g} {height}" '
        f'width="{width:g}" font-family="{FONTS}" font-size="14">\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


def _shapes(run: list, top: float, ink: str) -> list[str]:
    """For neighbouring cells that look alike."""
    (start, look) = run[0]
    shapes = []
    if look.bg != "default":
        box = f'x="{MARGIN + start * CELL:g}" y="{top}" width="{len(run) * CELL:g}" height="{ROW}"'
        shapes.append(f'<rect {box} fill="#{look.bg}" shape-rendering="crispEdges"/>')
    colour = ink if look.fg == "default" else f"#{look.fg}"
    style = ' font-weight="bold"' * look.bold + ' font-style="italic"' * look.italics
    style += ' text-decoration="line-through"' * look.strikethrough
    outlines = "".join(_outline(cell.data, MARGIN + x * CELL, top) for x, cell in run)
    if outlines:
        shapes.append(f'<path d="{outlines}" fill="{colour}"/>')
    # Each word is an element of its own, because librsvg reads only the first of a list of places.
    for is_word, cells in itertools.groupby(run, key=lambda pair: _is_letter(pair[1].data)):
        if not is_word:
            continue
        letters = [(x, cell.data) for x, cell in cells]
        places = " ".join(f"{MARGIN + x * CELL:g}" for x, data in letters for _ in data)
        text = escape("".join(data for _, data in letters))
        shapes.append(f'<text x="{places}" y="{top + 14}" fill="{colour}"{style}>{text}</text>')
    return shapes


def _is_letter(character: str) -> bool:
    return bool(character.strip()) and character not in DRAWN


def _outline(character: str, left: float, top: float) -> str:
    """Lines and blocks are drawn, as terminals draw them, because a font's would not meet."""
    if character not in DRAWN:
        return ""
    x, y, width, height = DRAWN[character]
    return f"M{left + x:g} {top + y:g}h{width:g}v{height:g}h{-width:g}z"


def take(home: Path, background: str) -> str:
    project = home / "stats"
    project.mkdir()
    for name, text in FILES.items():
        (project / name).write_text(text)
    git(project, "init", "-qb", "main")
    with ModelServer() as model:
        model.play(
            [
                "I'll read the code and its tests.",
                call("read", path="stats.py"),
                call("grep", pattern="median"),
            ],
            [
                "A list of even length has two middle values.",
                call("edit", path="stats.py", old_string=BUG, new_string=FIX),
            ],
            call("bash", command=TEST),
            ANSWER,
        )
        provider = {"type": "chat", "base_url": model.url, "context_window": 128_000}
        Command(project, home, model.url).configure(
            model="scripted/demo", providers={"scripted": provider}
        )
        with Terminal(project, size=(92, 50), background=background) as terminal:
            terminal.wait_for(IDLE)
            terminal.enter("The median of an even-length list is wrong. Fix it.")
            terminal.wait_for("1 file changed", IDLE, "% context", "sandbox")
            assert str(home) not in terminal.text
            return svg_of(terminal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default="docs/screenshot.svg")
    parser.add_argument("--background", choices=PAPERS, default="dark")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        path = os.environ["PATH"]
        os.environ.clear()  # no key, setting or colour preference of the user's takes part
        os.environ.update(HOME=str(home), PATH=path, LANG="C.UTF-8")
        options.output.write_text(take(home, options.background), "utf-8")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
