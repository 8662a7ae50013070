"""Finds the header and the rows in a file, among titles, remarks and empty lines."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fms_perf import decoding
from fms_perf.errors import UsageError
from fms_perf.quantities import measures
from fms_perf.tables import columns
from fms_perf.tables.table import Table, as_figure, looks_numeric

LARGEST = 256 * 2**20
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 200
_RULE = re.compile(r"[\s|:+=-]*")
_ASIDE = re.compile(r"(?i)#\D.*|(grand |sub)?(totals?|sum|average|avg|mean|median):?")
_NO_UNIT = re.compile(r"(?i)|-+|\(.*\)|\[.*\]|units?")
_MARKDOWN_RULE = re.compile(r"^[> ]*+(?=.*\|)[|: ]*+-[-|: ]*$", re.MULTILINE)
_EMPHASIS = re.compile(r"(\*\*|\*|__|`)(.+)\1")
_DEFUSED = ("'=", "'+", "'-", "'@")

Row = tuple[int, list[str]]


class NoHeader(UsageError):
    """The file is not a table, or its header was left out."""


def read(path: Path, name: str | None = None, like: Table | None = None) -> Table:
    """The one table in a file."""
    tables = read_all(path, name, like)
    table, *more = [table for table in tables if table.metrics] or tables[:1]
    if more:
        raise UsageError(f"{name or path} holds {len(more) + 1} tables of results. Keep the one to use.")
    return table


def read_all(path: Path, name: str | None = None, like: Table | None = None) -> list[Table]:
    """The tables of results in a file. `like` lends its header to rows that were pasted without one."""
    name = name or str(path)
    tables: list[Table] = []
    sections = _sections(_text(path, name))
    for first_line, title, text in sections:
        try:
            delimiter, start, header = _find_header(text, name, like if len(sections) == 1 else None)
            rows = _rows(text, delimiter, start, first_line)
            tables.append(replace(_table(name, delimiter, header, rows), title=title))
        except csv.Error as error:
            raise UsageError(f"{name}:{error}. Check the quotation marks on that line.") from None
        except NoHeader:
            if first_line == sections[-1][0] and not any(table.metrics for table in tables):
                raise
            # It may hold results under names that we do not know.
            (_, header), *below = [*_rows(text, "|", 0, first_line)] or [(0, [])]
            if any(looks_numeric(cell) for _, cells in below for cell in cells):
                tables.append(replace(_table(name, "|", header, iter(below)), title=title))
    return tables


def _sections(text: str) -> list[tuple[int, str, str]]:
    """Markdown cut in front of each table: the lines before the part, the heading above it, and its text."""
    starts = [text.rfind("\n", 0, max(0, rule.start() - 1)) + 1 for rule in islice(_MARKDOWN_RULE.finditer(text), 500)]
    starts = [start for start in starts if not any(map(as_figure, _split(text[start : text.find("\n", start)], "|")))]
    if len(starts) < 2:
        return [(0, "", text)]
    sections = []
    for above, start, end in zip([0, *starts], starts, [*starts[1:], len(text)], strict=False):
        titles = re.findall(r"(?m)^(?:#+ +|\*\*)(.+?)[*: ]*$", text[above:start])
        rows = re.match(r"(?:.*\|.*\n?)*", text[start:end])
        sections.append((text.count("\n", 0, start), titles[-1] if titles else "", rows[0] if rows else ""))
    return sections


def _text(path: Path, name: str) -> str:
    try:
        if path.stat().st_size > LARGEST:
            raise NoHeader(f"{name} is larger than the {LARGEST >> 20} MiB that a table may have.")
        text = decoding.without_colours(decoding.text(path.read_bytes())).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise NoHeader(f"{name} is binary, not UTF-8 or UTF-16 text. Save it as CSV UTF-8.")
    if not text.strip():
        raise NoHeader(f"{name} is empty.")
    return text


def _rows(text: str, delimiter: str, start: int, above: int = 0) -> Iterator[Row]:
    """The cells of each row from line `start` (counted from 0) on, with its line in a file that has `above` more."""
    lines = islice(io.StringIO(text), start, None)
    if delimiter == "|":
        for number, line in enumerate(lines, above + start + 1):
            if not _RULE.fullmatch(line := line.lstrip("> ").strip()):
                yield (
                    number,
                    [_plain(cell) for cell in re.split(r"(?<!\\)\|", line.removeprefix("|").removesuffix("|"))],
                )
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = above + start + 1
    try:
        for cells in reader:
            yield number, cells
            number = above + start + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"{number}: {error}") from None


def _plain(cell: str) -> str:
    """A Markdown cell without its markup."""
    cell = re.sub("<br ?/?>", " ", cell).strip()
    while marked := _EMPHASIS.fullmatch(cell):
        cell = marked[2].strip()
    return re.sub(r"\\([^\w\s]|_)", r"\1", cell)


def _find_header(text: str, name: str, like: Table | None) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines before the rows, and the headings."""
    opening = [line[:20_000] for line in text[:1_000_000].split("\n", _HEADER_WITHIN + 50)[: _HEADER_WITHIN + 50]]
    split = [[_split(line, delimiter) for line in opening] for delimiter in _DELIMITERS]
    headers = []
    for delimiter, rows in zip(_DELIMITERS, split, strict=True):
        for index, cells in enumerate(rows[:_HEADER_WITHIN]):
            if _is_header(cells, [row for row in rows[index + 1 : index + 50] if any(row)]):
                named = {columns.canonical(cell) for cell in cells}
                headers.append((len(named), -index, delimiter, cells))
    if headers:
        # A title or a line of groups above the header has fewer names. A second table, further down, is not preferred.
        top = -max(place for _, place, _, _ in headers)
        _, place, delimiter, cells = max(each for each in headers if -each[1] <= top + 3)
        return delimiter, 1 - place, cells
    for delimiter, rows in zip(_DELIMITERS, split, strict=True):
        for index, cells in enumerate(rows):
            if like and len(cells) == len(like.labels) and any(map(as_figure, cells)):
                return delimiter, index, list(like.labels.values())
    raise NoHeader(
        f"{name} has no header row that names a measured column, such as train_tokens_per_second, train_runtime, "
        "memory or loss, or one with a unit such as Speed (s/it). "
        "Cells are separated by commas, semicolons, tabs or vertical bars."
    )


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for _, cells in _rows(line, delimiter, 0) for cell in cells] if delimiter in line else []


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    if sum(map(bool, cells)) < 2 or any(len(cell) > 100 or re.search(r"[{=]|: ", cell) for cell in cells):
        return False
    if any(map(as_figure, cells)):
        return False
    for index, cell in enumerate(cells):
        under = [row[index].strip() for row in below if index < len(row)]
        if columns.kind(cell):
            # The Trainer's own names need no figure below them: every run in the table may have failed.
            if columns.canonical(cell).startswith("train_") or any(map(as_figure, under)):
                return True
        elif cell and len(cells) == len(below[0] if below else ()) and any(map(_is_speed, under[:5])):
            return True
    return False


def _is_speed(cell: str) -> bool:
    figure = as_figure(cell)
    return bool(figure and figure.unit and figure.unit.work)


def _is_unit(cell: str) -> bool:
    return bool(_NO_UNIT.fullmatch(cell) or measures.unit(cell))


def _table(name: str, delimiter: str, header: list[str], rows: Iterator[Row]) -> Table:
    names = columns.distinct(header)
    written = [label.casefold() for label in header]
    if twice := [label for at, label in enumerate(header) if label and written[at] in written[:at]]:
        raise UsageError(f"{name} has two columns that mean {twice[0]!r}. Rename or remove one.")
    width, lines, passed_over = len(header), [], []
    kept: list[list[str]] = []
    measured = [index for index, column in enumerate(header) if columns.kind(column)] or [0]
    # In our own tables, `mean` or `sum` is the value of a setting.
    is_aside = (lambda _: None) if columns.own_keys(header) else _ASIDE.fullmatch
    units: dict[str, str] = {}
    meant = [columns.canonical(label) for label in header if label]
    for number, cells in rows:
        ordinary = len(cells) == width and cells[measured[0]][:1].isdigit() and not is_aside(cells[0])
        if not ordinary:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith("```"):
                continue
            if cells[measured[0] :][:1] != [""] and [columns.canonical(cell) for cell in cells if cell] == meant:
                continue  # the header again, in tables that were joined end to end
            if not kept and all(map(_is_unit, cells)):
                units = {column: cell.strip("-()[]").casefold() for column, cell in zip(names, cells, strict=False)}
                continue
            if is_aside(cells[0]) or (len(cells) < width and " " in cells[0] and not any(map(as_figure, cells))):
                passed_over.append(number)
                continue
            cells = _fitted(cells, width, delimiter, f"{name}:{number}")
        kept.append(cells)
        lines.append(number)
    if not kept:
        raise UsageError(f"{name} has a header but no rows.")
    by_column = {column: _cleaned(cells) for column, cells in zip(names, zip(*kept, strict=True), strict=True)}
    labels = {column: label or column for column, label in zip(names, header, strict=True)}
    return Table(name, labels, by_column, lines, delimiter, passed_over, units)


def _fitted(cells: list[str], width: int, delimiter: str, where: str) -> list[str]:
    # Editors strip tabs from the end of a line, and Markdown needs no empty cells there.
    if any(cells[width:]) or (len(cells) < width and delimiter in ",;"):
        hint = "Quote cells that hold the delimiter" if len(cells) > width else "Complete or remove the row"
        raise UsageError(f"{where}: the row has {len(cells)} cells, but the header has {width}. {hint}.")
    return (cells + [""] * width)[:width]


def _cleaned(cells: Sequence[str]) -> Sequence[str]:
    """Without surrounding space, or the apostrophe that keeps a spreadsheet from taking a cell for a formula."""
    joined = "".join(cells)
    cells = cells if joined.isascii() else [unicodedata.normalize("NFKC", cell) for cell in cells]
    stripped = list(map(str.strip, cells))
    return [cell[1:] if cell.startswith(_DEFUSED) else cell for cell in stripped] if "'" in joined else stripped
