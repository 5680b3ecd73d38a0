"""`FileInput`: CSV, JSON Lines and Parquet files as one input, with columns and types guessed from a few files' starts.

A column's type follows from all its cells, but reading every file twice would double the time of a conversion. So rows
are converted under this guess, and `read_unit` finds out whether a later cell contradicts it.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa

from csv2wds.errors import Error, format_names
from csv2wds.ingest import parquet
from csv2wds.ingest.archives import members
from csv2wds.ingest.chunk_parser import ChunkParser
from csv2wds.ingest.chunker import Chunker
from csv2wds.ingest.columns import ColumnSelection, FileColumns, match_columns, require_columns, with_partition_keys
from csv2wds.ingest.csv.diagnostics import type_notices
from csv2wds.ingest.csv.evidence import Evidence, Trait
from csv2wds.ingest.csv.types import FixedType, infer_schema, proven_notations
from csv2wds.ingest.discovery import REQUESTS_AT_ONCE, SourceFile
from csv2wds.ingest.input import Findings, Input, Map, NoRows, WrongTypeGuess
from csv2wds.ingest.jsonl import JsonObjects
from csv2wds.ingest.notices import Notices, log
from csv2wds.ingest.options import CsvOptions
from csv2wds.ingest.reader import read_unit, survey_chunks, survey_unit
from csv2wds.ingest.rows import NO_TABLE, Chunk
from csv2wds.ingest.units import FileUnit, split_into_units
from csv2wds.threads import Pool, usable_cores
from csv2wds.types import ANY_TIMESTAMP, TimestampType, column_type

_SOURCES_PEEKED = 4
_MOST_CHUNKS_PEEKED = 16
_PEEK_BYTES = 1 << 17  # from each source
_CHUNK_BYTES = 2 << 20  # Smaller chunks spend more time waiting for the GIL.
_FEW_CORES = 4  # These hold few chunks at once, so memory allows twice the size.
_WIDE_CHUNK_ROWS = 1024
_MOST_CHUNK_BYTES = 8 << 20
# As they are stored in a manifest.
_NOTATION_NAMES = {
    Trait.POINT: "decimal point",
    Trait.COMMA: "decimal comma",
    Trait.DAY_FIRST: "day first",
    Trait.MONTH_FIRST: "month first",
}


class FileInput(Input):
    """The rows of files, in order. Notices are logged at the end, since only then is it known which of them hold.

    For an append, `schema` and `spellings` are those of the dataset.
    """

    def __init__(
        self,
        sources: Sequence[SourceFile],
        options: CsvOptions,
        schema: pa.Schema | None = None,
        spellings: Sequence[tuple[str, str, str]] = (),
    ) -> None:
        self._sources, self._options, self._notices = tuple(sources), options, Notices()
        self._logged_topics: set[str] = set()
        self.size = sum(source.size or 0 for source in sources)
        chunker = _first_chunker(sources, options)
        chunks, files = _peek_at_some(chunker, sources)
        if not chunks or not any(names for _, names in files):
            raise _no_rows(sources, files, has_lines=bool(chunks))
        self._chunker = replace(chunker, size=_chunk_bytes(chunks, max(len(names) for _, names in files)))
        union = options.union_columns or all(chunk.table.format == "jsonl" for chunk in chunks)
        columns = ColumnSelection.choose(files, options, None if schema is None else schema.names, union=union)
        fixed = _stored_types(schema, spellings) if schema else {}
        _add_requested_types(fixed, columns.names, files, options)
        own_types = parquet.own_types(chunks)
        for column, type in zip(match_columns(list(own_types), columns.names), own_types.values(), strict=True):
            if column is not None:
                fixed.setdefault(column, FixedType(type, requested=False))
        self._parser = ChunkParser(options, columns, infer_schema(columns.names, Evidence(), fixed, options))
        self._infer(survey_chunks(self._parser, chunks, self._chunker.size), settled=False)

    def _infer(self, more: Iterable[Evidence], *, settled: bool) -> None:
        """Infer the schema anew, from the evidence so far and `more`."""
        self._parser = parser = self._parser.with_evidence(Evidence.merged([self._parser.inferred.evidence, *more]))
        self.schema, self.settled = parser.inferred.schema, settled
        self.read = partial(read_unit, self._chunker, parser, settled=settled)
        self.survey = partial(survey_unit, self._chunker, parser)
        notations = sorted(parser.inferred.notations.items())
        settings = (self._options, self.schema.names, list(map(str, self.schema.types)), notations)
        self.reading = hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]

    def whole(self, first_source: int = 0) -> FileUnit:
        return FileUnit(first_source, self._sources[first_source:])

    def split(self, size: int, map: Map) -> list[FileUnit]:
        return split_into_units(self._chunker, self._sources, size, map, self._notices)

    def require_unchanged(self, source: int) -> None:
        self._sources[source].require_unchanged()

    def settle_types(self, findings: Iterable[Findings]) -> None:
        findings = list(findings)
        for each in findings:
            self._notices.update(each.notices)
        self._infer((each.evidence for each in findings), settled=True)

    def conclude(self, findings: Iterable[Findings]) -> None:
        guess = self._parser.inferred
        self.settle_types(findings)
        if self._parser.inferred != guess:
            raise WrongTypeGuess
        self._log(type_notices(self._parser.inferred, self._options))

    def explain_failure(self, findings: Iterable[Findings]) -> None:
        for each in findings:
            self._notices.update(each.notices)
        self._log({})

    def spellings(self) -> list[tuple[str, str, str]]:
        proven = proven_notations(self._parser.inferred)
        return [(self.schema.field(column).name, group, _NOTATION_NAMES[each]) for column, group, each in proven]

    def describe(self) -> list[tuple[str, str]]:
        """Return each file's name and its dialect in words, and log the notices that are known so far."""
        described = []
        for source in self._sources:
            if source.format == "parquet":
                described.append((source.name, "Parquet"))
                continue
            with closing(members(source, self._notices)) as opened:
                for member in opened:
                    file = self._chunker.open_table(member, self._notices)
                    described.append((member.name, file.describe() if file else "empty"))
        self._log(type_notices(self._parser.inferred, self._options))
        return described

    def _log(self, about_types: dict[str, str]) -> None:
        for topic, message in (self._notices.messages() | about_types).items():
            if topic not in self._logged_topics:
                self._logged_topics.add(topic)
                log.warning("%s", message)


def column_names(sources: Sequence[SourceFile], options: CsvOptions) -> list[str]:
    """Return the columns of the files, before any are chosen. A Parquet file may have some that cannot be stored."""
    options = replace(options, columns=None)
    of_parquet = [source for source in sources if source.format == "parquet"]
    others = [source for source in sources if source.format != "parquet"]
    files = [
        (each.name, with_partition_keys(parquet.column_names(each), each.partitions))
        for each in of_parquet[: None if options.union_columns else 1]
    ]
    files += _peek_at_some(_first_chunker(others, options), others)[1]
    if not any(names for _, names in files):
        raise _no_rows(sources, files, has_lines=False)
    return list(ColumnSelection.choose(files, options, None, union=True).names)


def _first_chunker(sources: Sequence[SourceFile], options: CsvOptions) -> Chunker:
    """Return a chunker for peeking, which knows how the first file begins."""
    chunker = Chunker(options, _PEEK_BYTES)
    if sources and sources[0].format == "csv":
        with sources[0].blaming_changes(), closing(members(sources[0], Notices())) as opened:
            first = chunker.open_table(next(opened), Notices())
        if first and first.preamble.table.format == "csv":
            return replace(chunker, first_preamble=first.preamble)
    return chunker


def _chunk_bytes(chunks: Sequence[Chunk], width: int) -> int:
    """Choose the size of chunks. Wide rows get larger ones, to pay for the fixed cost of each column."""
    row_bytes = sum(chunk.size for chunk in chunks) // max(1, sum(chunk.line_count for chunk in chunks))
    size = max(_CHUNK_BYTES, _WIDE_CHUNK_ROWS * min(row_bytes, 4 * width))
    return min(2 * size if usable_cores() <= _FEW_CORES else size, _MOST_CHUNK_BYTES)


def _peek_at_some(chunker: Chunker, sources: Sequence[SourceFile]) -> tuple[list[Chunk], list[FileColumns]]:
    """Peek at a few sources, spread from the first to the last, or at all of them if any may add columns."""
    count = len(sources)
    spread = sorted({index * (count - 1) // (_SOURCES_PEEKED - 1) for index in range(_SOURCES_PEEKED) if count})
    all_chunks: list[Chunk] = []
    all_files: list[FileColumns] = []
    known_headers: set[tuple[str, ...]] = set()
    with Pool(REQUESTS_AT_ONCE) as pool:
        map_sources = pool.map if any(source.store.high_latency for source in sources) else map
        peek, chosen = partial(_peek, chunker, sources), range(count) if chunker.options.union_columns else spread
        for index, (chunks, files) in zip(chosen, map_sources(peek, chosen), strict=True):
            headers = {tuple(names) for _, names in files}
            if index in spread or not headers <= known_headers:
                all_chunks += chunks
                all_files += files
            if chunks:
                known_headers |= headers
        if not all_chunks:
            for chunks, files in map_sources(peek, [index for index in range(count) if index not in spread]):
                if chunks:
                    return chunks, all_files + files
    return all_chunks, all_files


def _peek(chunker: Chunker, sources: Sequence[SourceFile], index: int) -> tuple[list[Chunk], list[FileColumns]]:
    """Return the first chunks of a source that have rows in them, and the columns of its files."""
    source, options, bytes_wanted = sources[index], chunker.options, chunker.size // 2 + 1
    kept: list[Chunk] = []
    columns: dict[str, list[str]] = {}
    # A later file of an archive, or a later line of JSON, may add columns too.
    to_end = options.union_columns and (source.format == "jsonl" or source.key.lower().endswith(".zip"))
    with source.blaming_changes(), closing(chunker.chunks(index, source, Notices(), None)) as chunks:
        for chunk in chunks:
            if chunk.table is NO_TABLE:
                continue
            names = list(chunk.table.names)
            if chunk.table.format == "jsonl":
                keys = JsonObjects(chunk, options.encoding, Notices()).keys
                names = list(dict.fromkeys(columns.get(chunk.file, []) + keys))
            columns[chunk.file] = with_partition_keys(names, chunk.partitions)
            if bytes_wanted > 0 and _has_rows(chunk, options):
                kept.append(chunk)
                bytes_wanted = bytes_wanted - chunk.size if len(kept) < _MOST_CHUNKS_PEEKED else 0
            if bytes_wanted <= 0 and not to_end:
                break
    return kept, list(columns.items())


def _has_rows(chunk: Chunk, options: CsvOptions) -> bool:
    table = chunk.table
    if table.format == "parquet" or table.width == 1 or (options.keep_empty_rows and table.format == "csv"):
        return chunk.line_count > 0
    return bool(chunk.data.strip(table.dialect.blank))


def _stored_types(schema: pa.Schema, spellings: Sequence[tuple[str, str, str]]) -> dict[int, FixedType]:
    fixed = {column: FixedType(column_type(type), requested=False) for column, type in enumerate(schema.types)}
    by_name = {name: notation for notation, name in _NOTATION_NAMES.items()}
    for column, group, name in spellings:
        if name in by_name:
            fixed[schema.get_field_index(column)].notations[group] = by_name[name]
    return fixed


def _add_requested_types(
    fixed: dict[int, FixedType], names: Sequence[str], files: Sequence[FileColumns], options: CsvOptions
) -> None:
    requested = options.types or {}
    # A type may be given for a column that --columns leaves out.
    known = list(dict.fromkeys([*names, *(name for _, each in files for name in each)]))
    for column, type in zip(require_columns(list(requested), known, "--type"), requested.values(), strict=True):
        stored = fixed.get(column)
        if stored and stored.type != type and not (type == ANY_TIMESTAMP and isinstance(stored.type, TimestampType)):
            raise Error(
                f"--type: column {format_names([known[column]])} is {stored.type} in the dataset, and cannot become "
                f"{type}. Leave the flag out, or convert everything again with --overwrite."
            )
        if column < len(names):
            fixed[column] = replace(stored, requested=True) if stored else FixedType(type, requested=True)


def _no_rows(sources: Sequence[SourceFile], files: Sequence[FileColumns], *, has_lines: bool) -> Error:
    if len(sources) != 1:
        return NoRows(f"No rows: all {len(sources):,} files are empty, or have a header and no rows. Check the export.")
    for file, names in files:
        if names:
            header = format_names(names, 6)
            return NoRows(f"{file}: a header ({header}) and no rows. If that line is a row, pass --no-header.")
    if has_lines:
        return Error(f"{sources[0].name}: no JSON object with a key on its first lines. Put one object on each line.")
    return NoRows(f"{sources[0].name}: the file is empty, with no rows. Check the export, and --skip-rows if given.")
