"""Shows a result's first rows, and a statement's progress."""

from __future__ import annotations

import html
import shutil
import sys
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._native import Preview

_WIDEST_CELL = 60


def _printable(text: str) -> str:
    """Data must not move the cursor, or otherwise speak to a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _lines(cell: str, is_report: bool) -> list[str]:
    if is_report:
        return [_printable(line) for line in cell.splitlines()] or [""]
    text = _printable(cell[: _WIDEST_CELL + 1])
    return [text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."]


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _cells(preview: Preview) -> list[list[list[str]]]:
    """The header and the rows. Each cell is a list of lines."""
    return [[_lines(cell, preview["is_report"]) for cell in row] for row in [preview["columns"], *preview["rows"]]]


def _caption(preview: Preview) -> str:
    count = len(preview["rows"])
    return f"The first {count} rows" if preview["has_more"] else f"{count} row{'s' * (count != 1)}"


def as_text(preview: Preview) -> str:
    if not preview["columns"]:
        return "Done"
    header, *rows = cells = _cells(preview)
    widths = [max(_width(line) for cell in column for line in cell) for column in zip(*cells)]
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"

    def draw(row: list[list[str]]) -> str:
        height = max(map(len, row))
        lines = zip(*(cell + [""] * (height - len(cell)) for cell in row))
        padded = ([part + " " * (width - _width(part)) for part, width in zip(line, widths)] for line in lines)
        return "\n".join(f"| {' | '.join(parts)} |" for parts in padded)

    return "\n".join([rule, draw(header), rule, *map(draw, rows), rule, _caption(preview)])


def as_html(preview: Preview) -> str:
    if not preview["columns"]:
        return "<p>Done</p>"
    header, *rows = _cells(preview)
    style = ' style="white-space: pre; text-align: left; font-family: monospace"' * preview["is_report"]

    def draw(row: list[list[str]], tag: str) -> str:
        texts = (html.escape("\n".join(cell)) for cell in row)
        return "<tr>" + "".join(f"<{tag}{style}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(draw(row, "td") for row in rows)
    # The classes keep MathJax from reading what lies between two dollar signs.
    table = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{table}<thead>{draw(header, 'th')}</thead><tbody>{body}</tbody></table><p>{_caption(preview)}</p>"


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


class ProgressLine:
    """Keeps one line on stderr up to date. `None` removes it."""

    def __init__(self) -> None:
        self._shown = 0

    def __call__(self, line: str | None) -> None:
        text = (line or "")[: shutil.get_terminal_size().columns - 1]
        # Spaces, because a notebook knows no other way to erase.
        padded, self._shown = text.ljust(self._shown), len(text)
        print("\r" + padded, end="" if line else "\r", file=sys.stderr, flush=True)
