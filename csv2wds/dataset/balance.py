"""`balance`: the rows of one pass, drawn so that the classes of a column come in given shares."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.arrays import Ints
from csv2wds.dataset.scan_cache import BlockNotes, Note, cached
from csv2wds.dataset.subsets import Subset, share_of_each
from csv2wds.dataset.views import Rows, View
from csv2wds.errors import Error, UsageError, counted, escape, format_names, python_literal, warn
from csv2wds.hashing import derive
from csv2wds.kernels.count import ValueCounts
from csv2wds.kernels.samples import Vocabulary
from csv2wds.kernels.views import draw_classes
from csv2wds.types import column_type

BalanceArgument = str | tuple[str, Mapping[Any, float]]

MOST_CLASSES = 4096  # Each block has a count for each.
_FAR_RARER = 100  # than the median class


@dataclass(frozen=True)
class Balance:
    """The user's argument, checked. Without `shares`, all classes have the same."""

    column: str
    shares: Mapping[Any, float] | None

    @classmethod
    def parse(cls, given: Any) -> Self:
        if isinstance(given, str):
            return cls(given, None)
        if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[1], Mapping):
            weights = list(given[1].values())
            if all(isinstance(each, Real) and 0 <= float(each) < math.inf for each in weights) and any(weights):
                classes = [each.item() if isinstance(each, np.generic) else each for each in given[1]]
                return cls(given[0], dict(zip(classes, map(float, weights), strict=True)))
        raise UsageError(
            "balance takes a column's name, or that and each class's share, of 0 or more, as in "
            f"('click', {{0: 3, 1: 1}}), not {given!r}."
        )

    def __str__(self) -> str:
        if self.shares is None:
            return f"balance={python_literal(self.column)}"
        shares = ", ".join(sorted(f"{name!r}: {share!r}" for name, share in self.shares.items()))
        return f"balance=({python_literal(self.column)}, {{{escape(shares)}}})"


class Classes:
    """The class of each row of a view, from a scan, and how many rows of each class a pass takes."""

    def __init__(self, view: View, balance: Balance) -> None:
        self._balance, column = balance, balance.column
        if not isinstance(view, Rows):
            raise UsageError(f"balance draws rows, so it cannot be combined with {view.call[1:]}.")
        view.first.check_columns([column], "balance")
        self._rows, self._subject = view, f"balance: column '{escape(column)}' of {view.name}"
        kind = column_type(view.schema.field(column).type)
        if kind.family == "list" or not (kind.has_counts or kind.family == "bool"):
            raise Error(
                f"{self._subject} is {kind}, and classes are text, integers or booleans. Convert it with --type."
            )
        self._words = self._find_words()
        self._dtype = np.uint8 if len(self._words) < 256 else np.uint16
        question, shape = [view.key, "classes", column], (len(view.counts), 1 + len(self._words))
        self._notes = BlockNotes.cached(question, shape, self._scan, view.cache_dir)
        missing, *self._sizes = self._notes.numbers.sum(axis=0).tolist()
        if missing:
            condition = python_literal(f"{column} is not missing")
            raise Error(
                f"{self._subject} has no value in {counted(missing, 'row')}. Leave them out with filter({condition})."
            )
        self._quotas = self._find_quotas()

    def draw(self, seed: int) -> Rows:
        """Return the rows of one pass. Each block gives its share of each class, and chance does the rounding."""
        numbers = self._notes.numbers
        quotas = np.zeros(numbers.shape, np.int32)
        for code, (quota, size) in enumerate(zip(self._quotas, self._sizes, strict=True), 1):
            if quota:
                quotas[:, code] = share_of_each(
                    numbers[:, code], quota, size, derive(seed, self._names[code - 1]) % size
                )
        parts, edges = [], self._rows.first_blocks.tolist()
        for number, part in enumerate(self._rows.parts):
            own, choose = quotas[edges[number] : edges[number + 1]], partial(self._choose, edges[number])
            parts.append(part.narrowed(_Balanced, f"draw({seed})", quotas=own, seed=derive(seed, number), draw=choose))
        return Rows(parts)

    @cached_property
    def _names(self) -> list[str]:
        return list(map(repr, self._words.to_pylist()))

    def _choose(self, first_block: int, block: int, quotas: Ints, seed: int) -> Ints:
        codes = self._notes.data(first_block + block).view(self._dtype)
        return draw_classes(seed, codes, self._notes.numbers[first_block + block], quotas)

    def _find_words(self) -> pa.Array:
        """Return the classes that there may be, in sorted order. The stored statistics usually have them."""
        name, rows = self._balance.column, self._rows
        if pa.types.is_boolean(arrow := rows.schema.field(name).type):
            return arrays.from_numpy(np.array([False, True]))
        if all(name in part.stored.history for part in rows.parts):
            stored = ValueCounts.merge([each for part in rows.parts for each in part.stored.history[name]])
            if len(stored.values) <= MOST_CLASSES:
                return stored.values.sort()

        def find() -> pa.Table:
            words = pa.nulls(0, arrow)
            for found in rows.scan([name], lambda _, block: block.column(0).drop_null().unique()):
                if len(words := pa.concat_arrays([words, found]).unique()) > MOST_CLASSES:
                    raise Error(f"{self._subject} has over {MOST_CLASSES:,} values. Name a column of classes.")
            return pa.table({"words": words.sort()})

        return arrays.whole(cached([rows.key, "words", name], find, rows.cache_dir)["words"])

    def _scan(self, by_column: bool) -> Iterator[Note]:
        """Each block's note has its rows with no class and with each class, and the class of each row."""
        vocabulary = Vocabulary(self._words)

        def note(block: int, rows: pa.RecordBatch) -> Note:
            codes = vocabulary.look_up(rows.column(0))
            return Note(block, np.bincount(codes, minlength=1 + len(self._words)), codes.astype(self._dtype).tobytes())

        return self._rows.scan([self._balance.column], note, by_column=by_column)

    def _find_quotas(self) -> list[int]:
        """All rows of the class that runs out first, and of each other class as many as its share is to that one's."""
        sizes = dict(zip(self._words.to_pylist(), self._sizes, strict=True))
        present = [name for name, size in sizes.items() if size]
        shares = self._balance.shares or dict.fromkeys(present, 1.0)
        if empty := [name for name, share in shares.items() if share and not sizes.get(name)]:
            raise Error(
                f"{self._subject} has no row of class {escape(repr(empty[0]), 60)}. "
                f"Its classes are {_listed(present)}. Give shares for those."
            )
        if unnamed := [name for name in present if name not in shares]:
            raise Error(f"{self._subject} also has {_listed(unnamed)}. Give each a share, or 0 to leave it out.")
        if self._balance.shares is None and len(present) < 2:
            raise Error(f"{self._subject} has no row of any class but {_listed(present)}. Check any filter.")
        rarest, usual = min(present, key=sizes.__getitem__), np.median([sizes[name] for name in present])
        if self._balance.shares is None and len(present) > 2 and sizes[rarest] * _FAR_RARER < usual:
            warn(
                f"{self._subject} has only {counted(sizes[rarest], 'row')} of class {_listed([rarest])}, so a pass "
                f"takes just {sizes[rarest] * len(present):,} of {len(self._rows):,} rows. Filter out the rarest "
                "classes, or give shares."
            )
        exact = {name: Fraction(repr(share)) for name, share in shares.items() if share}
        scale = min(sizes[name] / share for name, share in exact.items())
        return [max(1, round(scale * exact[name])) if name in exact else 0 for name in sizes]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Balanced(Subset):
    quotas: np.typing.NDArray[np.int32]  # by block and class
    draw: Callable[[int, Ints, int], Ints]  # `Classes._choose`, for this part

    @cached_property
    def counts(self) -> Ints:
        return np.asarray(self.quotas.sum(axis=1), np.int64)

    def choose(self, block: int, rows: Ints | None) -> Ints:
        chosen = self.draw(block, self.quotas[block].astype(np.int64), derive(self.seed, block))
        return chosen if rows is None else rows[chosen]


def _listed(classes: Sequence[Any]) -> str:
    if all(isinstance(each, str) for each in classes):
        return format_names(classes)
    return ", ".join(map(repr, classes[:12])) + (f" and {len(classes) - 12:,} more" if len(classes) > 12 else "")
