"""An experiment's report for the terminal and as Markdown. `experiment.html` is its page."""

import re
from collections.abc import Iterator, Sequence

from replay._experiments.report import Block, Code, Report, Table, Text
from replay._reports.markdown import fenced
from replay._text import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@]|^[-+=]|(?<=^\d)[.)]|(?<=:)/(?=/)|(?<=www)\.")


def terminal_lines(report: Report) -> Iterator[str]:
    """Yield the report as plain lines."""
    yield printable(report.headline)
    if report.stop:
        yield report.stop
    for section in report.sections:
        yield ""
        yield printable(section.heading)
        for block in section.blocks:
            yield from (f"  {line}".rstrip() for line in _block_lines(block))


def markdown(report: Report) -> str:
    """Return the report as a Markdown document."""
    parts = [f"# {_escape(report.headline)}"]
    if report.stop:
        parts.append(f"**{_escape(report.stop)}**")
    for section in report.sections:
        parts.append(f"## {_escape(section.heading)}")
        parts += map(_block_markdown, section.blocks)
    return "\n\n".join(parts) + "\n"


def _block_lines(block: Block) -> list[str]:
    match block:
        case Text(text):
            return [printable(text)]
        case Code(lines):
            return [f"  {printable(line)}" for line in lines]
        case Table(header, rows):
            cells = [list(map(printable, row)) for row in (header, *rows)]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            return ["  " + "  ".join(map(str.ljust, row, widths)) for row in cells]


def _block_markdown(block: Block) -> str:
    match block:
        case Text(text):
            return _escape(text)
        case Code(lines, language):
            return fenced(lines, language)
        case Table(header, rows):
            rule = "|" + "---|" * len(header)
            return "\n".join([_row(header), rule, *map(_row, rows)])


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escape, cells)) + " |"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())
