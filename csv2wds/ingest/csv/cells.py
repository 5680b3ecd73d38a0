"""Reads chunks of CSV as cells, and sorts out the rows that are empty, badly quoted or of the wrong width."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask
from csv2wds.errors import counted
from csv2wds.ingest.csv.diagnostics import comment_flag
from csv2wds.ingest.csv.dialect import COLUMN_LIMIT, ESCAPED_NULL, OPEN_ESCAPE, OPEN_QUOTE, Dialect, TableFormat
from csv2wds.ingest.csv.rewriting import PlainRows, plain_delimiter
from csv2wds.ingest.csv.row_notices import note_paired_quotes
from csv2wds.ingest.csv.text import repair_utf8, with_final_newline
from csv2wds.ingest.csv.types import InferredSchema, TypedParse
from csv2wds.ingest.notices import Notices
from csv2wds.ingest.options import CsvOptions
from csv2wds.ingest.rows import BadLine, Cells, Chunk, ParsedColumns
from csv2wds.kernels.parse import ColumnRequest, ParsedChunk, ParseRequest, count_lines, parse_chunk
from csv2wds.types import STRING

_CONTROL_ESCAPE = re.compile(rb"(?<!\\)\\[ntr]")
_SINGLE_QUOTED = re.compile(r"(?<![\w'])'[^']++'(?![\w'])")
_UNQUOTED = "quotes are read as plain text, since they do not enclose cells. If they should, pass --quote '\"'."
_CLOSE_QUOTE = "Close the quote and double any inside it, pass --quote none if quotes are plain text"
_DOUBLE_ESCAPE = "Double it if it is part of the text, check that the file is not cut short"
_TRY_ESCAPE = "Pass --escape '\\' if a backslash escapes quotes"
_ESCAPES = "--escape keeps the character after a backslash as it is, so \\n, \\t and \\r become the letters n, t and r."


class _SortedRows(NamedTuple):
    good_lines: Ints  # the line on which each good row starts
    good_rows: list[bytes]  # as the kernel takes them
    text_of: Callable[[int], str]  # a good row as it was written
    bad: list[BadLine]
    empty: list[range]


class CsvLayout(NamedTuple):
    """How to parse the files of one format under one inferred schema."""

    table: TableFormat
    columns: list[int]  # in the schema, of the request's first columns; the others are only read to be checked
    request: ParseRequest

    @classmethod
    def of(
        cls, table: TableFormat, positions: Mapping[int, int], inferred: InferredSchema, options: CsvOptions
    ) -> "CsvLayout":
        """`positions` says where each wanted column of the schema is in a row."""
        dialect, typed = table.dialect, inferred.typed_parses.get(table.group) or TypedParse()
        types = typed.types | {column: STRING for column in inferred.always_text if inferred.types[column] == STRING}
        names, large = inferred.schema.names, inferred.large_integers
        wanted = [ColumnRequest(names[each], at, types.get(each), each in large) for each, at in positions.items()]
        padding = [ColumnRequest("", position) for position in range(len(table.names), table.width)]
        request = ParseRequest(
            wanted + padding or [ColumnRequest("", 0)],  # Even if no column is wanted, the rows must be counted.
            table.width,
            plain_delimiter(dialect),
            dialect.quote,
            dialect.escape,
            typed.decimal_mark,
            options.markers,
        )
        return cls(table, list(positions), request)


def read_cells(chunks: Sequence[Chunk], layout: CsvLayout, options: CsvOptions, notices: Notices) -> Cells:
    """Parse chunks of one format."""
    table, columns = layout.table, layout.columns
    written, badly_quoted = _join(chunks, table.dialect, options, notices)
    line_count = sum(chunk.line_count for chunk in chunks if not chunk.badly_quoted)
    plain = PlainRows(written, table.dialect)
    data, request = plain.data, _request_for(plain.dialect, layout.request)
    sorted_rows = cache(partial(_sort_rows, plain, table, options))
    bad: list[BadLine] = []
    empty: list[range] = []
    # Arrow fills every column for a blank line, so a chunk of little else could take any amount of memory.
    parsed = _parse(data, plain.dialect, request) if line_count * table.width <= 4 * len(written) else None
    if parsed is None or parsed.may_have_empty_rows or _has_filled_padding(parsed.rows, layout):
        _, good_rows, _, bad, empty = sorted_rows()
        data = b"".join(good_rows)
        parsed = _parse(data, plain.dialect, request)
        assert parsed is not None, "the kernel refused rows that the grammar passed"
    if parsed.may_have_plain_quotes:
        for chunk in chunks:
            note_paired_quotes(chunk, notices)
    rows, count = parsed.rows, len(parsed.rows)
    one_line_each = count == line_count - plain.comment_count
    return Cells(
        chunks,
        count,
        {columns[index]: rows.column(index) for index in parsed.as_written if index < len(columns)},
        lambda: plain.lines_as_written(np.arange(count)) if one_line_each else sorted_rows().good_lines,
        lambda row: sorted_rows().text_of(row),
        bad,
        empty,
        badly_quoted,
        parsed=ParsedColumns(columns, rows.select(range(len(columns))) if rows.num_columns > len(columns) else rows),
        may_have_escaped_nulls=parsed.may_have_escaped_nulls and table.dialect.escape != "\\",
        quoted_empty=_quoted_empty_cells(data, plain.dialect, request, columns) if options.keep_empty_text else {},
    )


def _join(
    chunks: Sequence[Chunk], dialect: Dialect, options: CsvOptions, notices: Notices
) -> tuple[bytes, dict[int, BadLine]]:
    """Return the well-quoted chunks as one piece of UTF-8, and the others by their index."""
    parts, badly_quoted = [], {}
    for index, chunk in enumerate(chunks):
        data = chunk.data
        if not chunk.is_ascii:
            data = repair_utf8(data, chunk.file, chunk.first_line, options.encoding, notices)
        if not dialect.quote and options.quote is None:
            notices.add("unquoted", chunk.file, f"{chunk.file}: {_UNQUOTED}")
        if dialect.escape == "\\" and _CONTROL_ESCAPE.search(data):
            notices.add("escapes", chunk.file, f"{chunk.file}: {_ESCAPES}")
        if chunk.badly_quoted:
            row = data.decode().rstrip("\r\n")
            reason, advice = OPEN_QUOTE, _CLOSE_QUOTE
            if dialect.grammar.ends_in_escape(data):
                reason, advice = OPEN_ESCAPE, _DOUBLE_ESCAPE
            elif "\\" + dialect.quote in row and not dialect.escape:
                advice = _TRY_ESCAPE
            badly_quoted[index] = BadLine(chunk.first_line, row, reason, _comment_advice(row) or advice)
        else:
            parts.append(with_final_newline(data))
    return b"".join(parts), badly_quoted


def _request_for(dialect: Dialect, request: ParseRequest) -> ParseRequest:
    if (request.delimiter, request.quote, request.escape) == (dialect.delimiter, dialect.quote, dialect.escape):
        return request
    return replace(request, delimiter=dialect.delimiter, quote=dialect.quote, escape=dialect.escape)


def _parse(data: bytes, dialect: Dialect, request: ParseRequest) -> ParsedChunk | None:
    data = dialect.grammar.strip_quote_padding(data)
    if dialect.escape == "\\" and ESCAPED_NULL in data:
        # Databases that escape with a backslash write a missing value as \N, which must not become N.
        data = dialect.grammar.cell.sub(lambda found: found[2] if found[1] == ESCAPED_NULL else found[0], data)
    return parse_chunk(data, request)


def _quoted_empty_cells(data: bytes, dialect: Dialect, request: ParseRequest, columns: list[int]) -> dict[int, Mask]:
    """Return, for each column, which cells are a pair of quotes with nothing between them."""
    pair = dialect.quote.encode() * 2
    if not pair or pair not in data:
        return {}
    # The kernel cannot tell them from cells with no quotes. With each pair doubled, they hold one quote.
    as_written = replace(request, columns=[ColumnRequest("", column.position) for column in request.columns])
    parsed = _parse(data.replace(pair, pair * 2), dialect, as_written)
    assert parsed is not None, "doubling the pairs of quotes moved the end of a cell"
    return {column: arrays.among(parsed.rows.column(index), [dialect.quote]) for index, column in enumerate(columns)}


def _has_filled_padding(rows: pa.RecordBatch, layout: CsvLayout) -> bool:
    padding = (rows.column(len(layout.columns) + index) for index in range(layout.table.padding))
    return any(arrays.text_bytes(cells) and not arrays.matches(cells, " *").all() for cells in padding)


def _sort_rows(plain: PlainRows, table: TableFormat, options: CsvOptions) -> _SortedRows:
    """Sort rows into good, bad and empty. This takes a Python step for each row, so it runs only where needed."""
    data, grammar, delimiter = plain.data, plain.dialect.grammar, plain.dialect.delimiter.encode()
    good_lines, good_rows, bad, empty, line = [], [], [], [], 0
    unfilled: dict[int, bytes] = {}  # by row
    blank_row = delimiter * (table.width - 1) + b"\n"
    multiline = not grammar.is_literal(data)
    for row in grammar.row_classifier(len(table.names), table.padding).finditer(data):
        text = row[0]
        count = count_lines(text) if multiline or row.lastgroup == "empty" else 1
        if row.lastgroup == "good":
            good_lines.append(line)
            good_rows.append(text)
        elif row.lastgroup == "bad":
            cells = grammar.cells(text)
            if options.fill_short_rows and len(cells) < table.width and not any(cells[len(table.names) :]):
                unfilled[len(good_rows)] = text
                good_lines.append(line)
                written_cells = cells if grammar.is_literal(text) else grammar.cells_as_written(text)
                good_rows.append(delimiter.join(written_cells) + delimiter * (table.width - len(cells)) + b"\n")
            else:
                written = plain.text_as_written(line, text)
                reason, advice = _wrong_width(written, len(cells), table)
                bad.append(BadLine(plain.line_as_written(line), written, reason, _comment_advice(written) or advice))
        elif options.keep_empty_rows:
            good_lines += range(line, line + count)
            good_rows += [blank_row] * count
        else:
            empty += plain.ranges_as_written(range(line, line + count))
        line += count

    def text_of(row: int) -> str:
        return plain.text_as_written(good_lines[row], unfilled.get(row, good_rows[row]))

    return _SortedRows(plain.lines_as_written(np.array(good_lines, np.int64)), good_rows, text_of, bad, empty)


def _wrong_width(row: str, count: int, table: TableFormat) -> tuple[str, str]:
    """Return the reason and the advice for a row with too many or too few cells."""
    dialect, columns = table.dialect, len(table.names)
    expected = f"the {'header' if table.header else 'first row'} has {columns}"
    fill = "Pass --fill-short-rows if its last cells are missing values"
    if table.padding:
        reason = f"{expected} cells and the other rows end with a separator, but this row does not fit that"
        return (
            reason,
            fill if count <= columns else "Pass --names with a name for each cell if the last one is a column",
        )
    reason = f"{'over ' * (count > COLUMN_LIMIT)}{counted(min(count, COLUMN_LIMIT), 'cell')}, but {expected}"
    if dialect.delimiter == " " and ("  " in row or "\t" in row or row != row.strip()):
        return reason, "Pass --delimiter whitespace if the columns are aligned with spaces"
    if count < columns:
        return reason, f"{fill}, check --delimiter and --skip-rows"
    if dialect.quote != "'" and _SINGLE_QUOTED.search(row):
        return reason, """Pass --quote "'" if single quotes enclose cells"""
    if columns == 1:
        return reason, "Pass --delimiter tab if each line is one cell, or --skip-rows 1 if the first line is a title"
    return reason, f"Quote the cell that holds the {dialect.delimiter_name}"


def _comment_advice(row: str) -> str | None:
    flag = comment_flag(row)
    return flag and f"Pass {flag} if such lines are comments"
