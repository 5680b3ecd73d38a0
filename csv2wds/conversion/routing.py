"""Which rows are kept, which split each goes to, and where it stands in a shuffle.

All three follow from a row's values and its number in the input, so any task can decide them alone.
"""

import functools
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.conversion.options import Recipe
from csv2wds.dataset.conditions import Condition, Predicate
from csv2wds.errors import Error, escape, unknown_column
from csv2wds.hashing import Keys, derive, fractions, hash_values, random_keys, scramble
from csv2wds.shards.rows import extensions_column
from csv2wds.types import column_type

# Each row's random key, as a last column from `select` to `split`. No stored column has an empty name.
KEY = pa.field("", pa.uint64())


_FEW_KEYS = 50  # With no more than this, a key is more likely a class than a user or a session.
_EXAMPLES, _EXAMPLE_ROWS, _EXAMPLE_CHARACTERS = 5, 100, 80


@dataclass(frozen=True)
class Observed:
    """What some rows show about the flags that route them. The default gives no cause for a notice."""

    # Each condition and text of it that is in none of the rows, with some values that are.
    unmatched: dict[tuple[Condition, str], list[str]] = field(default_factory=dict)
    keys: dict[str, int] | None = None  # each value of --split-by with its split, unless there are many

    def merge(self, other: "Observed") -> "Observed":
        unmatched = {
            key: list(dict.fromkeys(examples + other.unmatched[key]))[:_EXAMPLES]
            for key, examples in self.unmatched.items()
            if key in other.unmatched
        }
        keys = None if self.keys is None or other.keys is None else self.keys | other.keys
        return Observed(unmatched, keys if len(keys or ()) <= _FEW_KEYS else None)


def stored_schema(read: pa.Schema, recipe: Recipe) -> pa.Schema:
    """Leave out the columns that are read only to be tested, and the extensions of files. They come last."""
    count = len(recipe.csv.columns) if recipe.csv.columns else len(read) - len(recipe.files)
    return read if count == len(read) else pa.schema(list(read)[:count])


class Router:
    """Routes rows of the given schema. `schema` is then what is stored, and `selected` what `select` keeps of them."""

    def __init__(self, schema: pa.Schema, recipe: Recipe) -> None:
        for name, flag in recipe.tested_columns.items():
            if name not in schema.names:
                raise unknown_column(name, schema.names, flag)
        keys = dict.fromkeys(recipe.sort_by if recipe.split_by is None else [*recipe.sort_by, recipe.split_by])
        for name in keys:
            if (kind := column_type(schema.field(name).type)).family in ("list", "bytes"):
                flag = recipe.tested_columns[name]
                raise Error(f"{flag}: column '{escape(name)}' is {kind}. Choose one with a single value to compare.")
        self.schema, self._recipe = stored_schema(schema, recipe), recipe
        for _, name in recipe.shards.members:
            if name not in self.schema.names:
                raise unknown_column(name, self.schema.names, "--member")
        self._encoded = [*self.schema.names, *(extensions_column(name) for name, _ in recipe.files)]
        self._carried = [*self._encoded, *(name for name in keys if name not in self.schema.names)]
        self._carries_all = self._carried == schema.names
        self._predicates = [Predicate(each, schema) for each in recipe.where]
        self._bounds = np.cumsum([share for _, share in recipe.split])[:-1]
        self.filters = bool(recipe.where or recipe.drop_missing)
        self.needs_keys = recipe.shuffle or (len(self._bounds) > 0 and recipe.split_by is None)
        self.selected = pa.schema([*map(schema.field, self._carried), *[KEY] * self.needs_keys])

    def select(self, table: pa.Table, first_row: int) -> pa.Table:
        """Return the rows that the filter keeps, with their keys if those are needed."""
        masks = [table[name].is_valid() for name in self._recipe.drop_missing]
        masks += [predicate(table) for predicate in self._predicates]
        if not self._carries_all:
            table = table.select(self._carried)
        if self.needs_keys:
            keys = random_keys(derive("convert", self._recipe.seed), len(table), first_row)
            table = table.append_column(KEY, arrays.from_numpy(keys))
        return table.filter(functools.reduce(pc.and_, masks)) if masks else table

    def observe(self, read: pa.Table, selected: pa.Table) -> Observed:
        """Look at some rows as they were before `select`, and after it."""
        unmatched: dict[tuple[Condition, str], list[str]] = {}
        for predicate in self._predicates:
            if absent := predicate.absent_texts(read):
                values = read[predicate.condition.column][:_EXAMPLE_ROWS].drop_null().unique()[:_EXAMPLES]
                examples = [value[:_EXAMPLE_CHARACTERS] for value in values.to_pylist()]
                unmatched |= {(predicate.condition, text): examples for text in absent}
        name = self._recipe.split_by
        # Most keys show in the first rows that they are many.
        if name is None or any(len(keys := rows[name].unique()) > _FEW_KEYS for rows in (selected[:1000], selected)):
            return Observed(unmatched)
        texts = (text or "" for text in keys.cast(pa.string()).to_pylist())
        return Observed(unmatched, dict(zip(texts, self._splits(self._hashes(keys)).tolist(), strict=True)))

    def split(self, table: pa.Table) -> list[pa.Table]:
        """Divide selected rows into a table for each dataset that is being written."""
        stored = table if table.num_columns == len(self._encoded) else table.select(range(len(self._encoded)))
        if not len(self._bounds):
            return [stored]
        if self._recipe.split_by is None:
            # The key as it is would tie a row's split to its place in the shuffle.
            chosen = self._splits(scramble(arrays.numbers(arrays.whole(table[KEY.name])).copy()))
        else:
            chosen = self._splits(self._hashes(table[self._recipe.split_by]))
        return [stored.filter(arrays.from_numpy(chosen == split)) for split in range(len(self._bounds) + 1)]

    def _hashes(self, values: pa.Array | pa.ChunkedArray) -> Keys:
        return hash_values(values, derive("split", self._recipe.seed))

    def _splits(self, keys: Keys) -> NDArray[np.intp]:
        """Turn each random key into a number from 0 to 1, and return the split whose share holds that."""
        return np.searchsorted(self._bounds, fractions(keys), "right")
