"""Splits files into chunks at the ends of rows, so that the chunks can be parsed in parallel."""

import codecs
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from csv2wds.errors import escape
from csv2wds.ingest import parquet
from csv2wds.ingest.archives import Member, is_packed, members
from csv2wds.ingest.csv import text
from csv2wds.ingest.csv.dialect import Dialect, TableFormat
from csv2wds.ingest.csv.row_notices import note_total, noting_total
from csv2wds.ingest.csv.sniffing import Preamble, sniff
from csv2wds.ingest.csv.text import LineReader, line_end, row_too_long, with_final_newline
from csv2wds.ingest.discovery import SourceFile
from csv2wds.ingest.notices import Notices
from csv2wds.ingest.options import CsvOptions
from csv2wds.ingest.rows import Chunk
from csv2wds.kernels.parse import count_lines, join_bytes

# Sniffing starts on this much of a file. For wide rows it takes more, up to a limit, until it has a few lines.
_HEAD_BYTES = 1 << 15
_HEAD_LINES = 8
_WIDE_HEAD_BYTES = 4 << 20
_QUOTING_LOOKAHEAD_BYTES = 1 << 17
_MOST_FILLED_CELLS = 1 << 25  # in a chunk
_JSON_LINES = TableFormat((), Dialect(quote=""), format="jsonl")


class OpenTable(NamedTuple):
    """A text file that has been read up to its first row."""

    preamble: Preamble
    lines: LineReader
    first_line: int
    encoding: str

    def describe(self) -> str:
        table, line = self.preamble.table, self.first_line
        if table.format == "jsonl":
            return "JSON Lines"
        start = f"header on line {line - 1}" if table.header else f"no header, rows from line {line}"
        return escape(f"{table.dialect.describe()}, {self.encoding.upper()}, {start}")


@dataclass(frozen=True)
class RowSpan:
    """The rows of an uncompressed file between the byte offsets `start` and `end`."""

    table: TableFormat
    start: int
    end: int
    first_line: int
    preamble_bytes: int = 0  # These count towards the first span of the file.


@dataclass(frozen=True)
class Chunker:
    """Opens sources, and splits them into chunks of about `size` bytes."""

    options: CsvOptions
    size: int
    first_preamble: Preamble | None = None  # that of the first file, which the others are likely to share

    def chunks(self, index: int, source: SourceFile, notices: Notices, content: bytes | None) -> Generator[Chunk]:
        """Yield at least one chunk. Their `bytes_read` add up to the source's size.

        `index` is that of the source among all, and `content` is the whole source if it has already been fetched.
        """
        if content is not None and (whole := self._as_one_chunk(index, source, content, notices)):
            note_total(whole, notices, is_whole_table=True)
            yield whole
            return
        previous, counted = None, 0
        for chunk, position in self._chunks_with_positions(index, source, notices, content):
            if previous:
                yield previous
            chunk.bytes_read = max(0, min(position, source.size or position) - counted)
            previous, counted = chunk, counted + chunk.bytes_read
        assert previous
        previous.bytes_read += max(0, (source.size or 0) - counted)
        yield previous

    def span_chunks(self, index: int, source: SourceFile, span: RowSpan, notices: Notices) -> Generator[Chunk]:
        with closing(members(source, Notices(), start=span.start, chunk_bytes=self.size)) as opened:
            member = next(opened)
            lines = LineReader(_first_bytes(member.buffers, span.end - span.start))
            template = Chunk(index, member.name, span.table, member.partitions, first_line=span.first_line)
            counted = -span.preamble_bytes
            chunks = split_rows(lines, template, self._size_for(span.table))
            for chunk in noting_total(chunks, notices, from_start=False) if span.end == source.size else chunks:
                chunk.bytes_read, counted = lines.offset - counted, lines.offset
                yield chunk

    def open_table(self, member: Member, notices: Notices) -> OpenTable | None:
        """Find a text file's encoding and format, and skip its preamble. Return None if it has no table."""
        options, name, first = self.options, member.name, self.first_preamble
        head = next(member.buffers, b"")
        buffers: Iterator[bytes] = chain([head], member.buffers)
        if (encoding := text.detect_encoding(head, options.encoding)) != "utf-8":
            text.refuse_other_formats(head, name, surely_csv=True)
            buffers = text.transcode(buffers, encoding, name)
        lines = LineReader(buffers)
        head = lines.take(_HEAD_BYTES)
        lines.put_back(head, len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
        if member.format == "jsonl":
            return OpenTable(Preamble(_JSON_LINES, b"", 0), lines, 1, encoding)
        line = 1 + _skip_lines(lines, options.skip_rows) if options.skip_rows else 1
        head = lines.take(_HEAD_BYTES)
        preamble = first if first and first.also_starts(head, options) else None
        if preamble is None:
            surely_csv = options.delimiter is not None or options.skip_rows is not None
            text.refuse_other_formats(head, name, surely_csv=surely_csv)
            head, preamble = self._sniff(head, lines, name, line)
            if preamble is None:
                return None
        preamble.add_notices(name, notices)
        lines.put_back(head, len(preamble.data))
        return OpenTable(preamble, lines, line + preamble.lines, encoding)

    def _size_for(self, table: TableFormat) -> int:
        """Two bytes of a short row may become any number of cells, so wide tables of them get small chunks."""
        if self.options.fill_short_rows and table.width:
            return min(self.size, 2 * _MOST_FILLED_CELLS // table.width)
        return self.size

    def _as_one_chunk(self, index: int, source: SourceFile, content: bytes, notices: Notices) -> Chunk | None:
        """Take a small file that is plainly like the first as it stands: the fast path for thousands of them."""
        first, options = self.first_preamble, self.options
        if not first or first.table.width == 1 or source.format != "csv" or len(content) > self._size_for(first.table):
            return None
        if is_packed(content) or content.startswith(codecs.BOM_UTF8) or options.skip_rows:
            return None
        if text.detect_encoding(content, options.encoding) != "utf-8" or not first.also_starts(content, options):
            return None
        data, dialect = with_final_newline(content[len(first.data) :]), first.table.dialect
        if (dialect.quoting_unknown and b'"' in data) or dialect.grammar.end_of_valid_rows(data) < len(data):
            return None
        first.add_notices(source.name, notices)
        line, count = 1 + first.lines, count_lines(data)
        return Chunk(index, source.name, first.table, source.partitions, data, line, count, bytes_read=len(content))

    def _sniff(self, head: bytes, lines: LineReader, name: str, line: int) -> tuple[bytes, Preamble | None]:
        """Lengthen the head until it shows a table. Return the longer head, and its preamble."""
        while len(head) < _WIDE_HEAD_BYTES and count_lines(head) < _HEAD_LINES and not lines.at_end():
            head += lines.take(len(head))
        first_table = self.first_preamble.table if self.first_preamble else None
        while True:
            if len(head) > text.ROW_LIMIT and not head.endswith((b"\n", b"\r")):
                raise row_too_long(name, line + count_lines(head))
            complete = lines.at_end()
            whole_lines = with_final_newline(head) if complete else head
            preamble = sniff(whole_lines, name, line, self.options, first_table, complete=complete)
            if preamble or complete:
                return head, preamble
            if len(head) > text.ROW_LIMIT:
                raise row_too_long(name, line)
            head += lines.take(min(3 * len(head), text.ROW_LIMIT + 1 - len(head)))

    def _chunks_with_positions(
        self, index: int, source: SourceFile, notices: Notices, content: bytes | None
    ) -> Iterator[tuple[Chunk, int]]:
        """Yield each chunk with how far into the stored source reading has then got."""
        if source.format == "parquet":
            row = 1
            for records, share in parquet.record_batches(source, self.options.columns, self.size):
                table = TableFormat(tuple(records.schema.names), format="parquet")
                chunk = Chunk(index, source.name, table, source.partitions, records, row, records.num_rows)
                yield chunk, int(share * (source.size or 0))
                row += records.num_rows
            return
        for member in members(source, notices, content, chunk_bytes=self.size):
            if opened := self.open_table(member, notices):
                template = Chunk(index, member.name, opened.preamble.table, member.partitions, b"", opened.first_line)
                chunks = split_rows(opened.lines, template, self._size_for(template.table))
                for chunk in noting_total(chunks, notices, from_start=True):
                    yield chunk, member.position()
            else:
                notices.add("empty", member.name, f"{member.name} is empty.")
                yield Chunk(index, member.name), member.position()


def split_rows(lines: LineReader, template: Chunk, size: int) -> Iterator[Chunk]:
    """Yield the remaining lines as one or more chunks of about `size` bytes, which has no effect on the rows.

    `template` is an empty chunk that gives the file, its format and the number of the first line. Each chunk is either
    whole, valid rows, or one badly quoted row.
    """
    name, line, table, wanted = template.file, template.first_line, template.table, size
    if lines.at_end():
        yield template
    # In one column a blank line is a missing value, but only if another value follows it. Until then it is counted.
    blanks_are_values, blanks = table.width == 1 and table.format == "csv", 0
    while data := lines.take(wanted, slack=size // 16):
        if table.dialect.quoting_unknown and (start := table.dialect.first_quoted_line(data)) is not None:
            lines.put_back(data, start)
            if not start:
                table = _decide_quoting(lines, table)
                continue
            data = data[:start]
        grammar, last = table.dialect.grammar, lines.at_end()
        if not last and not data.endswith((b"\n", b"\r")):
            raise row_too_long(name, line + count_lines(data))
        whole, wanted, start = with_final_newline(data) if last else data, size, 0
        while start < len(whole):
            end, line_count, is_ascii = grammar.valid_rows(whole, start)
            stop = (
                _trailing_blank_lines(whole, start, table.dialect) if blanks_are_values and end == len(whole) else end
            )
            while blanks and (stop > start or end < len(whole)):
                count = min(blanks, size)
                yield replace(template, table=table, data=b"\n" * count, first_line=line, line_count=count)
                line, blanks = line + count, blanks - count
            if stop > start:
                rows = join_bytes([memoryview(whole)[start:stop]])
                _check_row_lengths(rows, table.dialect, name, line)
                count = line_count if stop == end else count_lines(rows)
                yield replace(template, table=table, data=rows, first_line=line, line_count=count, is_ascii=is_ascii)
                line += count
            if end == len(whole):
                blanks += count_lines(whole[stop:])
                break
            if not last and grammar.is_unfinished(whole, end):
                if len(whole) - stop > text.ROW_LIMIT:
                    raise row_too_long(name, line)
                lines.put_back(data, stop)
                wanted = max(size, min(2 * (len(whole) - stop), text.ROW_LIMIT + 1))
                break
            # Give up only the line where the quote opens: the lines after it are most likely rows.
            start = line_end(whole, grammar.start_of_bad_cell(whole, end))
            row = whole[end:start]
            count = count_lines(row)
            yield replace(template, table=table, data=row, first_line=line, line_count=count, badly_quoted=True)
            line += count
            if len(whole) - start > 2 * size:
                lines.put_back(data, start)
                break
    if blanks:
        yield replace(template, table=table, first_line=line, empty_rows=blanks)


def _decide_quoting(lines: LineReader, table: TableFormat) -> TableFormat:
    ahead = lines.take(_QUOTING_LOOKAHEAD_BYTES)
    lines.put_back(ahead)
    complete = len(ahead) < _QUOTING_LOOKAHEAD_BYTES
    dialect = table.dialect.with_quoting_decided(with_final_newline(ahead), table.width, complete=complete)
    return replace(table, dialect=dialect)


def _trailing_blank_lines(data: bytes, start: int, dialect: Dialect) -> int:
    """Return the offset at which the blank lines begin that end these valid rows."""
    if not (rows := data[start:].rstrip(b"\r\n")):
        return start
    escapes = len(rows) - len(rows.rstrip(dialect.escape.encode()))  # An odd number makes the next byte a cell's.
    return line_end(data, start + len(rows) + escapes % 2)


def _check_row_lengths(rows: bytes, dialect: Dialect, name: str, line: int) -> None:
    if len(rows) > text.ROW_LIMIT:
        for row in dialect.grammar.row.finditer(rows):
            if row.end() - row.start() > text.ROW_LIMIT:
                raise row_too_long(name, line + count_lines(rows[: row.start()]))


def _skip_lines(lines: LineReader, count: int) -> int:
    """Skip up to `count` lines, and return how many there were."""
    skipped = 0
    while skipped < count and (data := lines.take(_HEAD_BYTES)):
        start = 0
        while skipped < count and start < len(data):
            start, skipped = line_end(data, start), skipped + 1
        lines.put_back(data, start)
    return skipped


def _first_bytes(buffers: Iterator[bytes], count: int) -> Iterator[bytes]:
    while count > 0 and (buffer := next(buffers, None)) is not None:
        yield buffer[:count]
        count -= len(buffer)
