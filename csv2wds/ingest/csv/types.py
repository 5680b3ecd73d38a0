"""Infers the type and the notation of each column from the evidence. This is a pure function, `infer_schema`.

A notation is one of the ways to read a type's cells: with a decimal point or a decimal comma, with the day or the month
first. It is decided for each group of files. `ingest.files` explains when inference runs, and on which cells.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

import pyarrow as pa

from csv2wds.ingest.csv.evidence import ColumnEvidence, Evidence, FileGroup, Trait, TraitCounts, seen_in
from csv2wds.ingest.lists import inferred_list
from csv2wds.ingest.options import CsvOptions
from csv2wds.types import ANY_TIMESTAMP, BOOL, DATE, FLOAT64, INT64, STRING, ColumnType, FloatType, timestamp_type

_FAMILY_NOTATIONS = {"number": Trait.NUMBER, "temporal": Trait.TIME, "bool": Trait.BOOLEAN}
_DEFAULT_NOTATIONS = {"number": Trait.POINT, "temporal": Trait.DAY_FIRST, "bool": Trait.BOOLEAN}
_DECIMAL_MARKS = {".": Trait.POINT, ",": Trait.COMMA, None: 0}


@dataclass(frozen=True)
class FixedType:
    """A type that a column must have, whatever its cells look like."""

    type: ColumnType  # ANY_TIMESTAMP leaves the unit and the zone to the values
    requested: bool  # with --type; or else it is only the type in the dataset that is being appended to
    notations: dict[FileGroup, int] = field(default_factory=dict)  # in which the dataset's earlier rows were read

    @property
    def possible(self) -> int:
        """The notations in which a cell can give a value."""
        return _FAMILY_NOTATIONS.get(self.type.family, 0)

    @property
    def reads_itself(self) -> bool:
        """Whether inference knows nothing of the type's family, so that its own `cast` must give the values."""
        return not self.possible and self.type.family != "text"


@dataclass(frozen=True)
class TypedParse:
    """The columns that the kernel may parse straight to their types, in one group of files.

    Such cells are never classified, so a column is listed only if no cell that the kernel accepts could change the
    inferred schema.
    """

    types: dict[int, ColumnType] = field(default_factory=dict)
    decimal_mark: str = "."


@dataclass(frozen=True)
class InferredSchema:
    """How cells become values. Two are equal if they give the same values, even if one gets there faster."""

    schema: pa.Schema
    notations: dict[tuple[int, FileGroup], int]  # only those that are not the default
    types: list[ColumnType] = field(compare=False)
    evidence: Evidence = field(compare=False)  # from which it was inferred
    fixed: Mapping[int, FixedType] = field(compare=False)
    always_text: frozenset[int] = field(compare=False)  # columns whose cells are not classified, as none can matter
    large_integers: frozenset[int] = field(compare=False)  # columns with an integer that float64 would round
    typed_parses: dict[FileGroup, TypedParse] = field(compare=False)

    def notation(self, column: int, group: FileGroup) -> int:
        return self.notations.get((column, group)) or _DEFAULT_NOTATIONS.get(self.types[column].family, 0)


def infer_schema(
    names: Sequence[str], evidence: Evidence, fixed: Mapping[int, FixedType], options: CsvOptions
) -> InferredSchema:
    """Give each column the type that holds all the cells seen so far, unless its type is `fixed`."""
    given_mark = _DECIMAL_MARKS[options.decimal_mark]
    columns = [evidence.columns.get(index, {}) for index in range(len(names))]
    candidates = [
        fixed[index].possible if index in fixed else _candidate_notations(column, given_mark)
        for index, column in enumerate(columns)
    ]
    marks = _proven_marks([column for column, each in zip(columns, candidates, strict=True) if each == Trait.NUMBER])
    types, not_default = [], {}
    for index, (column, possible) in enumerate(zip(columns, candidates, strict=True)):
        notations = {
            group: _choose_notation(counts, possible, given_mark, marks.get(group, 0))
            for group, counts in column.items()
        }
        if index in fixed and not (options.date_format if possible == Trait.TIME else given_mark):
            notations |= {group: earlier for group, earlier in fixed[index].notations.items() if group in column}
        type = _choose_type(column, notations, possible, fixed.get(index))
        if index not in fixed and _may_be_phone_numbers(column, marks):
            type = STRING
        if default := _DEFAULT_NOTATIONS.get(type.family):
            not_default.update({(index, group): each for group, each in notations.items() if each != default})
        types.append(type)
    return InferredSchema(
        schema=pa.schema(zip(names, (type.arrow for type in types), strict=True)),
        notations=not_default,
        types=types,
        evidence=evidence,
        fixed=fixed,
        always_text=frozenset(index for index, possible in enumerate(candidates) if not possible),
        large_integers=frozenset(index for index, column in enumerate(columns) if seen_in(column) & Trait.ROUNDED),
        typed_parses=_typed_parses(types, columns, not_default, options),
    )


def proven_notations(inferred: InferredSchema) -> Iterator[tuple[int, FileGroup, int]]:
    """Yield each column and group of files whose cells showed a notation, and that notation. An append reuses them."""
    types, evidence = inferred.types, inferred.evidence
    marks = _proven_marks([column for index, column in evidence.columns.items() if types[index].family == "number"])
    for index, column in sorted(evidence.columns.items()):
        for group, counts in column.items():
            if types[index].family == "temporal":
                if counts.seen & Trait.ORDERED and counts.notations & Trait.TIME != Trait.TIME:
                    yield index, group, inferred.notation(index, group)
            elif types[index].family == "number":
                has_mark = counts.seen & (Trait.HAS_POINT | Trait.HAS_COMMA)
                mark = inferred.notation(index, group) if has_mark else marks.get(group, 0)
                # Among commas, and in files that are not CSV, a point goes without saying.
                obvious = group in ("jsonl", "parquet") or (group == "," and not counts.seen & Trait.HAS_COMMA)
                if mark == Trait.COMMA or (mark == Trait.POINT and not obvious):
                    yield index, group, mark


def _candidate_notations(column: ColumnEvidence, given_mark: int) -> int:
    """Return what a column can still be: NUMBER, TIME, BOOLEAN, LIST, 0 for text, or MISSING while it is empty."""
    seen, groups = seen_in(column), column.values()
    if not seen & Trait.VALUE:
        return Trait.MISSING
    if seen & Trait.LIST:
        return Trait.LIST
    if all(counts.notations & Trait.TIME for counts in groups):
        clashes = (Trait.LOCAL | Trait.ZONED, Trait.NANOSECONDS | Trait.DISTANT)
        return 0 if any(seen & pair == pair for pair in clashes) else Trait.TIME
    if all(counts.notations & (given_mark or Trait.NUMBER) for counts in groups):
        fractions = [(counts.seen, Trait.FRACTION[counts.notations & Trait.NUMBER]) for counts in groups]
        would_round = seen & Trait.ROUNDED and any(has & needed == needed for has, needed in fractions)
        return 0 if would_round or seen & Trait.IDENTIFIER else Trait.NUMBER
    return reduce(and_, (counts.notations for counts in groups)) & Trait.BOOLEAN


def _proven_marks(numeric_columns: Sequence[ColumnEvidence]) -> dict[FileGroup, int]:
    """Return, for each group of files, the decimal marks that some column cannot be read without."""
    marks: dict[FileGroup, int] = {}
    for column in numeric_columns:
        for group, counts in column.items():
            if (proven := counts.notations & Trait.NUMBER) != Trait.NUMBER:
                marks[group] = marks.get(group, 0) | proven
    return marks


def _choose_notation(counts: TraitCounts, possible: int, given_mark: int, proven_marks: int) -> int:
    """Choose among the `possible` notations. Where the cells are ambiguous, return both marks or both orders."""
    left = counts.notations & possible
    if possible == Trait.TIME:
        return Trait.DAY_FIRST if left == Trait.TIME and not counts.seen & Trait.SWAPPABLE else left or Trait.TIME
    if possible != Trait.NUMBER:
        return possible
    if left == Trait.NUMBER and not counts.seen & (Trait.HAS_POINT | Trait.HAS_COMMA):
        return Trait.POINT
    if given_mark or left != Trait.NUMBER:
        return given_mark or left or Trait.POINT
    if proven_marks in (Trait.POINT, Trait.COMMA):
        return proven_marks
    return Trait.NUMBER if counts.seen & Trait.HAS_COMMA else Trait.POINT


def _choose_type(
    column: ColumnEvidence, notations: Mapping[FileGroup, int], possible: int, fixed: FixedType | None
) -> ColumnType:
    seen = seen_in(column)
    if fixed and fixed.type != ANY_TIMESTAMP:
        return fixed.type
    if possible == Trait.LIST:
        return inferred_list(seen)
    if possible == Trait.BOOLEAN:
        return BOOL
    ambiguous = possible in notations.values()
    if possible not in (Trait.NUMBER, Trait.TIME) or (ambiguous and not fixed):
        return STRING
    if possible == Trait.NUMBER:
        if not any(counts.seen & Trait.FRACTION[notations[group]] for group, counts in column.items()):
            return INT64
        return STRING if seen & Trait.ROUNDED else FLOAT64
    if not seen & Trait.CLOCK and not fixed:
        return DATE
    return timestamp_type("ns" if seen & Trait.NANOSECONDS else "us", "UTC" if seen & Trait.ZONED else None)


def _may_be_phone_numbers(column: ColumnEvidence, marks: Mapping[FileGroup, int]) -> bool:
    """Tell whether all cells look like `555 123 456`. Beside decimal commas, such spaces are usual in numbers."""
    filled = {group: counts for group, counts in column.items() if counts.seen & Trait.VALUE}
    return all(counts.notations & Trait.SPACED and marks.get(group) != Trait.COMMA for group, counts in filled.items())


def _typed_parses(
    types: Sequence[ColumnType],
    columns: Sequence[ColumnEvidence],
    notations: Mapping[tuple[int, FileGroup], int],
    options: CsvOptions,
) -> dict[FileGroup, TypedParse]:
    others: dict[FileGroup, dict[int, ColumnType]] = {}
    floats: dict[FileGroup, dict[int, dict[int, ColumnType]]] = {}  # by decimal mark
    for index, (type, column) in enumerate(zip(types, columns, strict=True)):
        for group, counts in column.items():
            if type.family in ("text", "list") or counts.seen & (Trait.VALUE | Trait.UNUSUAL) != Trait.VALUE:
                continue
            mark = notations.get((index, group), Trait.POINT)
            if isinstance(type, FloatType):
                if counts.notations & Trait.NUMBER == mark != Trait.NUMBER and not counts.seen & Trait.GROUPED[mark]:
                    floats.setdefault(group, {}).setdefault(mark, {})[index] = type
            elif not counts.seen & (Trait.FRACTION[Trait.NUMBER] | Trait.GROUPED[Trait.NUMBER]) and not (
                options.date_format and type.family == "temporal"
            ):
                others.setdefault(group, {})[index] = type
    parses = {group: TypedParse(typed) for group, typed in others.items()}
    for group, by_mark in floats.items():
        # One parse has one decimal mark, so take the mark of the most columns.
        mark, typed = max(by_mark.items(), key=lambda pair: len(pair[1]))
        parses[group] = TypedParse(others.get(group, {}) | typed, "," if mark == Trait.COMMA else ".")
    return parses
