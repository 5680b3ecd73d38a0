"""Parses chunks into typed rows, and gathers what their cells show about the columns' types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays, types
from csv2wds.arrays import Ints, Mask
from csv2wds.ingest import parquet
from csv2wds.ingest.columns import ColumnSelection, with_partition_keys
from csv2wds.ingest.csv import missing, values
from csv2wds.ingest.csv.cells import CsvLayout, read_cells
from csv2wds.ingest.csv.diagnostics import explain_misfit
from csv2wds.ingest.csv.dialect import TableFormat
from csv2wds.ingest.csv.evidence import Evidence, Trait
from csv2wds.ingest.csv.types import InferredSchema, infer_schema
from csv2wds.ingest.input import Findings, SourceRows
from csv2wds.ingest.jsonl import JsonObjects
from csv2wds.ingest.lists import explain_bad_list
from csv2wds.ingest.notices import Notices
from csv2wds.ingest.options import CsvOptions
from csv2wds.ingest.rows import NO_TABLE, Cells, Chunk
from csv2wds.kernels.parse import MISSING_MARKERS, as_text
from csv2wds.kernels.parse_lists import parse_lists
from csv2wds.types import BYTES, STRING, ListType


@dataclass
class ParseResult(Findings):
    """The rows of some chunks, and all that was learned from them."""

    certain_error: str | None = None  # for the first row that is bad whatever types are inferred
    error: str | None = None  # for the first row that is bad under the current types
    guess_in_doubt: bool = False  # a cell does not fit, but might once the types are settled
    rows: SourceRows | None = None
    sources: set[int] = field(default_factory=set)  # of the chunks


class _ColumnPlaces(NamedTuple):
    """Where a file has the columns of the schema."""

    positions: dict[int, int]  # in a row
    partition_keys: dict[int, str]  # of its `key=value` folders
    csv: CsvLayout | None


@dataclass(frozen=True)
class ChunkParser:
    """Parses chunks under one inferred schema. Any thread or process can use it."""

    options: CsvOptions
    columns: ColumnSelection
    inferred: InferredSchema
    evidence_only: bool = False
    # Only for the latest format. For a wide file, finding them takes longer than parsing a chunk.
    _places: dict[object, _ColumnPlaces] = field(default_factory=dict, init=False, compare=False)

    def with_evidence(self, evidence: Evidence) -> "ChunkParser":
        return replace(self, inferred=infer_schema(self.columns.names, evidence, self.inferred.fixed, self.options))

    def parse(self, chunks: Sequence[Chunk]) -> ParseResult:
        """Parse chunks together. They must have one format, and the same keys in their `key=value` folders."""
        result = ParseResult(sources={chunk.source for chunk in chunks})
        if not chunks:
            return result
        cells = self._read_cells(chunks, result.notices)
        traits = self._classify(cells)
        # Such a row will be set aside, so its other cells must not sway their columns: it may be a second header.
        for column, fixed in self.inferred.fixed.items():
            if column in traits:
                self._reject(cells, column, traits[column], traits[column] & fixed.possible == 0)
            elif fixed.reads_itself and column in cells.columns:
                self._cast(cells, column)
        result.evidence, result.certain_error = self._gather_evidence(cells, traits), self._error(cells)
        if not self.evidence_only:
            table = self._table(cells, traits, result)
            if cells.is_csv:
                table = missing.apply_options(table, self.inferred.types, cells.quoted_empty, self.options)
            result.error, result.rows = self._error(cells), cells.source_rows(table)
        return result

    def _read_cells(self, chunks: Sequence[Chunk], notices: Notices) -> Cells:
        first = chunks[0]
        table = TableFormat(self.columns.names) if first.table is NO_TABLE else first.table
        objects = JsonObjects(first, self.options.encoding, notices) if table.format == "jsonl" else None
        places = self._find_columns(first, table, objects)
        if objects:
            cells = objects.read_cells(places.positions)
        elif places.csv:
            cells = read_cells(chunks, places.csv, self.options, notices)
        else:
            cells = parquet.read_cells(first, places.positions, self.inferred)
        for column, key in places.partition_keys.items():
            cells.add_partition_column(column, key)
        return cells

    def _find_columns(self, chunk: Chunk, table: TableFormat, objects: JsonObjects | None) -> _ColumnPlaces:
        own_names = tuple(objects.keys) if objects else table.names
        key = (table, own_names, *(name for name, _ in chunk.partitions))
        if known := self._places.get(key):
            return known
        names = with_partition_keys(own_names, chunk.partitions)
        found = self.columns.positions_in(chunk.file, names, has_header=table.header, sparse=objects is not None)
        positions = {column: position for column, position in enumerate(found) if position is not None}
        in_file = {column: position for column, position in positions.items() if position < len(own_names)}
        places = _ColumnPlaces(
            in_file,
            {column: names[position] for column, position in positions.items() if column not in in_file},
            CsvLayout.of(table, in_file, self.inferred, self.options) if table.format == "csv" else None,
        )
        self._places.clear()
        self._places[key] = places
        return places

    def _classify(self, cells: Cells) -> dict[int, Ints]:
        """Return the traits of each cell, in the columns that came as text and may be something else."""
        text = {
            column: array
            for column, array in cells.columns.items()
            if column not in self.inferred.always_text and array.type == STRING.arrow
        }
        for column in text.keys() & cells.list_traits.keys():
            text[column] = arrays.only(text[column], cells.list_traits[column] == 0)
        point_is_decimal = cells.group == "," or not cells.is_csv
        classified = values.classify(list(text.values()), self.options, point_is_decimal=point_is_decimal)
        by_column = dict(zip(text, classified, strict=True))
        for column, traits in by_column.items():
            if self._is_requested(column):
                if self.inferred.types[column].family == "bool":
                    by_column[column] = values.with_loose_booleans(text[column], traits)
            elif column in cells.json_strings:
                is_not_a_time = (traits & Trait.VALUE > 0) & (traits & Trait.TIME == 0)
                by_column[column] = np.where(is_not_a_time, Trait.VALUE, traits)
            if (of_lists := cells.list_traits.get(column)) is not None:
                by_column[column] = np.where(of_lists, of_lists, by_column[column])
        return by_column

    def _gather_evidence(self, cells: Cells, traits: Mapping[int, Ints]) -> Evidence:
        evidence, kept = Evidence(), cells.kept()
        declared = {column: each for column, each in cells.column_traits.items() if column not in self.inferred.fixed}
        for column, each in declared.items():
            row = int(arrays.present(cells.columns[column]).argmax()) if cells.row_count else 0
            evidence.of(column, cells.group).add(each, cells.row_count, cells.example(column, row))
        for column in traits.keys() - declared.keys():
            rows = np.flatnonzero(kept & (traits[column] != Trait.MISSING))
            distinct = np.unique(traits[column][rows], return_index=True, return_counts=True)
            for each, first, count in zip(*(part.tolist() for part in distinct), strict=True):
                evidence.of(column, cells.group).add(each, count, cells.example(column, int(rows[first])))
        if cells.may_have_escaped_nulls and "\\N" not in self.options.markers:
            for column, array in cells.text_columns().items():
                if column in self.inferred.evidence.escaped_nulls:
                    continue
                if (found := arrays.among(array, ["\\N"]) & kept).any():
                    evidence.escaped_nulls[column] = cells.example_in(int(found.argmax()), "\\N")
        return evidence

    def _table(self, cells: Cells, traits: Mapping[int, Ints], result: ParseResult) -> pa.Table:
        """Return the values of all columns, and reject the rows with a cell that does not fit."""
        count, parsed = len(self.columns.names), cells.parsed
        if parsed and len(parsed.columns) == count and not cells.columns:
            return pa.Table.from_batches([parsed.rows])
        columns = dict(zip(parsed.columns, parsed.rows.columns, strict=True)) if parsed else {}
        for column in range(count):
            if column in cells.columns or column not in columns:
                columns[column] = self._convert(cells, column, traits.get(column), result)
        return pa.Table.from_arrays([columns[column] for column in range(count)], schema=self.inferred.schema)

    def _convert(self, cells: Cells, column: int, traits: Ints | None, result: ParseResult) -> pa.Array:
        type, array = self.inferred.types[column], cells.columns.get(column)
        if array is None:
            return pa.nulls(cells.row_count, type.arrow)
        if isinstance(type, ListType) and column not in self.inferred.fixed:
            if not cells.is_csv and traits is not None:  # In JSON, text that spells a list is still text.
                self._reject(cells, column, traits, traits & (Trait.VALUE | Trait.LIST) == Trait.VALUE)
            result.guess_in_doubt |= not self._cast(cells, column)
            return cells.columns[column]
        if type.family == "text":
            if column in cells.list_traits and not self._is_requested(column):
                self._reject(cells, column, cells.list_traits[column], cells.list_traits[column] > 0)
            return as_text(array, self.options.markers) if cells.is_csv else array
        if traits is None:  # The column came typed.
            return array
        notation, requested = self.inferred.notation(column, cells.group), self._is_requested(column)
        converted = values.parse_cells(array, traits, type, notation, self.options, requested=requested)
        misfits = (traits & Trait.VALUE > 0) & ~arrays.present(converted) & cells.kept()
        if misfits.any():
            self._reject(cells, column, traits, misfits)
            depends_on_notation = (traits[misfits] & (Trait.HAS_COMMA | Trait.SWAPPABLE)).any()
            result.guess_in_doubt |= column not in self.inferred.fixed or bool(depends_on_notation)
        return converted

    def _cast(self, cells: Cells, column: int) -> bool:
        """Convert a column of a type that reads itself. Reject the rows whose cell does not fit, or return True."""
        array, type = cells.columns[column], self.inferred.types[column]
        if array.type == STRING.arrow:
            # Long cells are no markers, and looking them up would cost a tenth of reading a vector.
            markers: Sequence[str] = ("",) if type.scalar.family == "text" else MISSING_MARKERS
            sizes = np.diff(arrays.text_offsets(array))
            if type is BYTES:  # A word of four letters, such as null, is Base64 too.
                markers = tuple(marker for marker in markers if not (len(marker) == 4 and marker.isalpha()))
            short = arrays.only(array, sizes <= max(map(len, markers)))
            is_marker = missing.is_marker(array, self.options.markers) if self.options.markers else False
            array = arrays.only(array, ~(arrays.among(short, markers) | is_marker))
        if isinstance(type, ListType) and array.type == STRING.arrow:
            converted = parse_lists(array, type, self.options.list_separator)
        else:
            converted = type.cast(array, allow_rounding=self._is_requested(column))
        misfits = types.misfits(array, converted)
        self._reject(cells, column, np.zeros(len(array), np.int64), misfits)
        cells.columns[column] = converted
        return not misfits.any()

    def _reject(self, cells: Cells, column: int, traits: Ints, misfits: Mask) -> None:
        name, type = self.columns.names[column], self.inferred.types[column]
        notation, requested = self.inferred.notation(column, cells.group), self._is_requested(column)
        # Where the first bad row ends the run, the others need no message.
        for row in np.flatnonzero(misfits)[: 1 if self.options.on_bad_rows == "error" else None].tolist():
            cell = cells.text(column, row)
            if isinstance(type, ListType):
                cells.reject(row, *explain_bad_list(name, cell, type, self.options.list_separator, requested=requested))
            else:
                cells.reject(row, *explain_misfit(name, cell, int(traits[row]), type, notation, requested=requested))

    def _error(self, cells: Cells) -> str | None:
        return cells.first_error() if self.options.on_bad_rows == "error" else None

    def _is_requested(self, column: int) -> bool:
        return column in self.inferred.fixed and self.inferred.fixed[column].requested
