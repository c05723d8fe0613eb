"""Jupyter notebooks as text: shown as cells, and changed by changing that text.

A change is spliced into the notebook's JSON, so all that it does not touch keeps its bytes.
"""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, Self

from treadle.llm import Json
from treadle.llm.text import clip, strip_controls
from treadle.tools import ToolError

HELP = (
    "[A notebook, shown as cells; edit this text to change it. A line [cell: code] or "
    "[cell: markdown] starts a new cell. Outputs cannot be edited.]"
)
MAX_OUTPUT_CHARACTERS = 1500
_OUTPUT = "[output]"
_MARKER = r"\[cell(?: (\d+))?: (code|markdown|raw)\]"
#: A line of a cell that looks like a marker is shown with one more backslash before it.
_LOOKALIKE = rf"(?m)^(?=\\*(?:{_MARKER}|\[output\])$)"
_GAP = re.compile(r"[\s,:]*")


class Notebook:
    """A notebook in format 4. Make one with `parse`."""

    def __init__(self, text: str, data: Json) -> None:
        self._text = text
        self._cells: list[Json] = data["cells"]
        self._has_ids = any("id" in cell for cell in self._cells) or data.get("nbformat_minor") == 5

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None if the text is not a notebook, which is then treated as any other file."""
        try:
            notebook = cls(text, json.loads(text))
            notebook.view()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None
        return notebook

    @classmethod
    def empty(cls) -> Self:
        """A notebook with no cells."""
        data = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
        return cls(json.dumps(data, indent=1) + "\n", data)

    def view(self, *, outputs: bool = True) -> str:
        """Each cell's marker and source, and perhaps a short form of its outputs."""
        rows = []
        for number, cell in enumerate(self._cells, 1):
            if cell["cell_type"] not in ("code", "markdown", "raw"):
                raise ValueError("unknown kind of cell")
            rows += [f"[cell {number}: {cell['cell_type']}]", _escape(_source(cell))]
            if outputs and cell.get("outputs"):
                shown = "\n".join(map(_describe_output, cell["outputs"]))
                rows += [_OUTPUT, _escape(clip(strip_controls(shown), MAX_OUTPUT_CHARACTERS))]
        return "".join(row + "\n" for row in rows)

    def changed_to(self, view: str) -> str:
        """The notebook's JSON with the cells of `view`. Raises `ToolError` if it has none."""
        start, end = _span_of("cells", self._text, self._text.index("{"))
        spans = [(first, last) for _, first, last in _members(self._text, start)]
        # What stands between the bracket and the first cell shows how the file is laid out.
        lead = self._text[start + 1 : spans[0][0]] if spans else "\n  "
        close = self._text[spans[-1][1] : end] if spans else "\n ]"
        unused = dict(enumerate(spans, 1))
        cells = []
        for number, kind, source in _read_view(view):
            span = unused.pop(number, None)
            old = self._cells[number - 1] if span else {}
            if span and old["cell_type"] == kind:
                raw = self._text[span[0] : span[1]]
                cells.append(raw if source == _source(old) else _with_source(raw, source))
            else:
                cells.append(_dump(self._new_cell(kind, source, old), lead))
        between = self._text[spans[0][1] : spans[1][0]] if len(spans) > 1 else f",{lead}"
        array = "[" + lead + between.join(cells) + close if cells else "[]"
        return self._text[:start] + array + self._text[end:]

    def _new_cell(self, kind: str, source: str, old: Json) -> Json:
        cell: Json = {"cell_type": kind, "metadata": old.get("metadata", {})}
        cell["source"] = _lines(source)
        if self._has_ids:
            cell["id"] = old.get("id") or os.urandom(4).hex()
        if kind == "code":
            cell |= {"execution_count": None, "outputs": []}
        return dict(sorted(cell.items()))


def _source(cell: Json) -> str:
    return "".join(cell["source"]).replace("\r\n", "\n")


def _lines(source: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", source)


def _escape(text: str) -> str:
    return re.sub(_LOOKALIKE, r"\\", text)


def _describe_output(output: Json) -> str:
    if output.get("output_type") == "error":
        return f"{output.get('ename')}: {output.get('evalue')}"
    data = output.get("data", {})
    text = "".join(output.get("text") or data.get("text/plain", "")).rstrip("\n")
    left_out = [kind for kind in data if kind.startswith("image/") or not text]
    return "\n".join(filter(None, [text, *(f"({kind}, not shown)" for kind in left_out)]))


def _read_view(view: str) -> list[tuple[int, str, str]]:
    """Each cell's old number (0 if it is new), kind and source."""
    cells: list[tuple[int, str, list[str]]] = []
    in_output = False
    for line in view.removesuffix("\n").split("\n") if view else ():
        if marker := re.fullmatch(_MARKER, line):
            cells.append((int(marker[1] or 0), marker[2], []))
            in_output = False
        elif not cells:
            raise ToolError("A notebook's text must start with a line such as [cell: code].")
        elif line == _OUTPUT:
            in_output = True
        elif not in_output:
            cells[-1][2].append(line[1:] if re.match(_LOOKALIKE, line) else line)
    return [(number, kind, "\n".join(lines)) for number, kind, lines in cells]


def _with_source(cell: str, source: str) -> str:
    start, end = _span_of("source", cell, 0)
    lead = re.search(r"(\r?\n[ \t]*)[^\n]*\Z", cell[:start])
    value = source if cell[start] == '"' else _lines(source)
    return cell[:start] + _dump(value, lead[1] if lead else "") + cell[end:]


def _dump(value: Any, lead: str) -> str:
    """JSON for a place whose line starts with `lead`: a line break and the indentation."""
    if "\n" not in lead:
        return json.dumps(value, ensure_ascii=False)
    newline, _, margin = lead.rpartition("\n")
    # Jupyter indents by one space, which puts a cell at 2 and its keys at 3. Others double that.
    step = 1 if len(margin) <= 3 else 2
    text = json.dumps(value, ensure_ascii=False, indent=step)
    return text.replace("\n", f"{newline}\n{margin}")


def _span_of(key: str, text: str, start: int) -> tuple[int, int]:
    """Where the value of `key` is in the object at `start`."""
    members = list(_members(text, start))
    pairs = zip(members[::2], members[1::2], strict=True)
    return [(first, last) for (name, _, _), (_, first, last) in pairs if name == key][-1]


def _members(text: str, start: int) -> Iterator[tuple[Any, int, int]]:
    """The items of the array at `start`, or an object's keys and values in turn, with spans."""
    decoder = json.JSONDecoder()
    end = start + 1
    while (gap := _GAP.match(text, end)) and text[gap.end()] not in "]}":
        value, end = decoder.raw_decode(text, gap.end())
        yield value, gap.end(), end
