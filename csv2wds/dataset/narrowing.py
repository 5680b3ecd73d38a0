"""`filter`, `sample` and `fold`: from the user's arguments, checked, to a subset of each dataset."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.arrays import Mask
from csv2wds.dataset.conditions import Condition, Predicate, absence_notice
from csv2wds.dataset.keys import Key, describe_key, hash_keys, key_columns
from csv2wds.dataset.subsets import Drawn, Matching, Subset
from csv2wds.dataset.views import Rows
from csv2wds.errors import Error, UsageError, escape, python_literal, warn, whole_number
from csv2wds.hashing import derive, fractions

_MOST_FOLDS = 1 << 30
_FINEST_SHARE = 1 << 40
_EXAMPLES, _EXAMPLE_CHARACTERS = 5, 40


def filtered(rows: Rows, texts: Sequence[str], argument: str) -> Rows:
    conditions = [Condition.parse(text, argument) for text in texts]
    test = _AllOf([Predicate(each, rows.schema, argument) for each in conditions])
    for predicate in test.predicates:
        if predicate.orders_text_by_date:
            raise Error(
                f"{argument}: column '{escape(predicate.condition.column)}' is text, which need not sort as its dates "
                "do. Convert again with --date-format, or quote the value to compare as text."
            )
        _warn_of_absent_texts(rows, predicate)
    call = f"filter({', '.join(python_literal(str(each)) for each in conditions)})"
    columns = list(dict.fromkeys(each.column for each in conditions))
    complete = frozenset(each.column for each in conditions if each.comparison != "is missing")
    return _narrowed(rows, Matching, call, complete=complete, test=test, columns=columns, question=call)


def _warn_of_absent_texts(rows: Rows, predicate: Predicate) -> None:
    """The stored value counts tell without a scan. A column that has none gets no warning."""
    name = predicate.condition.column
    if not predicate.looks_for_text or not all(name in part.stored.history for part in rows.parts):
        return
    values = pa.chunked_array([counts.values for part in rows.parts for counts in part.stored.history[name]])
    if absent := predicate.absent_texts(pa.table({name: values})):
        examples = [value[:_EXAMPLE_CHARACTERS] for value in values[:_EXAMPLES].unique().to_pylist()]
        warn(absence_notice(predicate.condition, absent, examples, lambda each: python_literal(str(each))))


def warn_of_gaps(rows: Rows, method: str) -> None:
    """Windows and groups of rows that were drawn one by one have holes, where a fold's other side has its rows."""
    if drawn := [each.call for part in rows.parts for each in part.chain if isinstance(each, Drawn)]:
        warn(
            f"{drawn[0]} draws single rows, so these {method} will have gaps, and share their keys with the rows that "
            "were left out. To draw whole keys, give it by=."
        )


def sampled(rows: Rows, fraction: float, seed: int, by: Key | None) -> Rows:
    if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 < fraction <= 1:
        raise UsageError(f"sample: fraction must be above 0 and at most 1, as 0.01 is, not {fraction!r}.")
    fraction, seed = float(fraction), whole_number("sample: seed", seed, 0)
    columns = key_columns(rows.first, by, "sample: by")
    call, seed = f"sample({fraction!r}{describe_key(columns)}, seed={seed})", _own_seed(rows, "sample", seed)
    if columns:
        test = _KeyBetween(seed, 0, fraction)
        return _narrowed(rows, Matching, call, seed=seed, test=test, columns=columns, question=ascii((columns, test)))
    share = Fraction(fraction).limit_denominator(_FINEST_SHARE)
    return _narrowed(rows, Drawn, call, seed=seed, period=share.denominator, step=share.numerator)


def fold_side(rows: Rows, index: int, of: int, by: Key | None, seed: int, *, held_out: bool) -> Rows:
    index, of = whole_number("fold: index", index, 0), whole_number("fold: of", of, 2)
    if index >= of or of > _MOST_FOLDS:
        raise UsageError(f"fold: index must be from 0 to below of, which is at most 2**30, not {index} of {of}.")
    seed, columns = whole_number("fold: seed", seed, 0), key_columns(rows.first, by, "fold: by")
    call = f"fold({index}, of={of}{describe_key(columns)}, seed={seed})[{int(held_out)}]"
    side = {"seed": _own_seed(rows, "fold", seed), "held_out": held_out, "inverted": not held_out}
    if columns:
        test = _KeyBetween(side["seed"], index / of, (index + 1) / of)
        return _narrowed(rows, Matching, call, test=test, columns=columns, question=ascii((columns, test)), **side)
    return _narrowed(rows, Drawn, call, period=of, first=index, **side)


def _narrowed(rows: Rows, kind: type[Subset], call: str, **others: Any) -> Rows:
    return Rows([part.narrowed(kind, call, **others) for part in rows.parts])


def _own_seed(rows: Rows, method: str, seed: int) -> int:
    """A fold of a fold must not draw the same keys again, or one of its sides would be empty.

    All parts of a join get the same seed, so that a key has one fold in all of them.
    """
    return derive(method, seed, max(sum(each.call.startswith(method) for each in part.chain) for part in rows.parts))


@dataclass(frozen=True)
class _AllOf:
    predicates: Sequence[Predicate]

    def __call__(self, rows: pa.RecordBatch) -> Mask:
        return arrays.mask(functools.reduce(pc.and_, (predicate(rows) for predicate in self.predicates)))


@dataclass(frozen=True)
class _KeyBetween:
    """Turns each row's key into a number from 0 to 1, and tests whether that lies in a range."""

    seed: int
    low: float
    high: float

    def __call__(self, rows: pa.RecordBatch) -> Mask:
        numbers = fractions(hash_keys(rows, self.seed))
        return (self.low <= numbers) & (numbers < self.high)
