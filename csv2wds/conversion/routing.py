"""Which rows are kept, which split each goes to, and where it stands in a shuffle.

All three follow from a row's values and its number in the input, so any task can decide them alone.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.conversion.options import Recipe
from csv2wds.dataset.conditions import Predicate
from csv2wds.errors import unknown_column
from csv2wds.hashing import derive, hash_values, random_keys, scramble

# Each row's random key, as a last column from `select` to `split`. No stored column has an empty name.
KEY = pa.field("", pa.uint64())


class Router:
    def __init__(self, schema: pa.Schema, recipe: Recipe) -> None:
        named = {
            "--split-by": [] if recipe.split_by is None else [recipe.split_by],
            "--drop-missing": recipe.drop_missing,
        }
        for flag, names in named.items():
            if unknown := [name for name in names if name not in schema.names]:
                raise unknown_column(unknown[0], schema.names, flag)
        self.schema, self._recipe = schema, recipe
        self._predicates = [Predicate(each, schema) for each in recipe.where]
        self._bounds = np.cumsum([share for _, share in recipe.split])[:-1]
        self.filters = bool(recipe.where or recipe.drop_missing)
        self.needs_keys = recipe.shuffle or (len(self._bounds) > 0 and recipe.split_by is None)

    def select(self, table: pa.Table, first_row: int) -> pa.Table:
        """Return the rows that the filter keeps, with their keys if those are needed."""
        if self.needs_keys:
            keys = random_keys(derive("convert", self._recipe.seed), len(table), first_row)
            table = table.append_column(KEY, arrays.from_numpy(keys))
        masks = [table[name].is_valid() for name in self._recipe.drop_missing]
        masks += [predicate(table) for predicate in self._predicates]
        return table.filter(functools.reduce(pc.and_, masks)) if masks else table

    def split(self, table: pa.Table) -> list[pa.Table]:
        """Divide selected rows into a table for each dataset that is being written."""
        stored = table.remove_column(len(self.schema)) if self.needs_keys else table
        if not len(self._bounds):
            return [stored]
        chosen = np.searchsorted(self._bounds, self._draws(table), "right")
        return [stored.filter(arrays.from_numpy(chosen == split)) for split in range(len(self._bounds) + 1)]

    def _draws(self, table: pa.Table) -> NDArray[np.float64]:
        """A number from 0 to 1 for each row."""
        if self._recipe.split_by is None:
            # The key as it is would tie a row's split to its place in the shuffle.
            keys = scramble(arrays.numbers(arrays.whole(table.column(len(self.schema)))).copy())
        else:
            keys = hash_values(table[self._recipe.split_by], derive("split", self._recipe.seed))
        return (keys >> np.uint64(11)) * 2.0**-53
