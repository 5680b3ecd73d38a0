"""Decoding a few columns of numbers or times for a scan, through the loader's kernel.

For one such column, pyarrow spends most of its time opening the block. The kernel gives plain numbers, so a missing
value comes as one that the column cannot have: NaN, or a number below its least.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.kernels.decode import BlockWriter
from csv2wds.kernels.samples import NumberSpec
from csv2wds.shards.manifest import Manifest
from csv2wds.shards.reader import Data
from csv2wds.types import column_type
from csv2wds.types.scalars import EXACT_IN_FLOAT64

_MOST_COLUMNS = 8


class NumberDecoder:
    def __init__(self, manifest: Manifest, specs: Sequence[NumberSpec]) -> None:
        self._schema, self._specs = pa.schema(manifest.schema.field(spec.columns[0]) for spec in specs), specs
        self._writer = BlockWriter(specs, manifest.schema, manifest.schema)

    @classmethod
    def if_possible(cls, manifest: Manifest, names: Sequence[str]) -> Self | None:
        if manifest.layout != "blocks" or len(names) > _MOST_COLUMNS:
            return None
        specs = []
        for column in (manifest.columns[manifest.schema.get_field_index(name)] for name in names):
            kind, below = column_type(manifest.schema.field(column.name).type), int(column.min or 0) - 1
            if kind.family not in ("number", "temporal") or kind.tensor_unit != 1:
                return None
            if not kind.limits:
                specs.append(NumberSpec([column.name], "float64"))
            elif abs(below) < EXACT_IN_FLOAT64 and (column.max or 0) < 2**63:  # The kernel takes the fill as a float.
                specs.append(NumberSpec([column.name], "int64", fill=[below] if column.missing else None))
            else:
                return None
        decoder = cls(manifest, specs)
        return decoder if len(decoder._writer.taken) == len(specs) else None

    def decode(self, data: Data, rows: int) -> pa.RecordBatch | None:
        """Return the columns in their stored types, or None if the kernel declines the block."""
        matrices = [np.empty((rows, 1), spec.dtype) for spec in self._specs]
        if not self._writer.write(data, matrices, np.arange(rows)):
            return None
        columns = []
        for matrix, spec, arrow in zip(matrices, self._specs, self._schema.types, strict=True):
            values = matrix.reshape(-1)
            array = arrays.from_numpy(values.astype(f"{values.dtype.kind}{arrow.byte_width}", copy=False), arrow)
            if spec.fill or spec.dtype == "float64":
                array = arrays.only(array, values != int(spec.fill[0]) if spec.fill else ~np.isnan(values))
            columns.append(array)
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)
