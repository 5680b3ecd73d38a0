"""Reading cells of text as lists. `ListType.parse` is the portable path."""

import numpy as np
import pyarrow as pa

from csv2wds import arrays, kernels
from csv2wds.types import ListType


def parse_lists(cells: pa.Array, kind: ListType, separator: str) -> pa.Array:
    """Return what `kind.parse(cells, separator)` does."""
    item, present = kind.item, arrays.present(cells)
    if not kernels.COMPILED or item.family not in ("number", "text") or not arrays.text_bytes(cells):
        return kind.parse(cells, separator)
    form = "text" if item.family == "text" else "integer" if item.limits else "float"
    one_byte = separator if len(separator.encode()) == 1 else None
    parsed = kernels.native.parse_lists(arrays.text_offsets(cells), arrays.text_data(cells), present, form, one_byte)
    if parsed is None:
        return kind.parse(cells, separator)
    lengths, values, text, missing = parsed
    if form == "text":
        items = pa.Array.from_buffers(item.arrow, len(values) - 1, [None, pa.py_buffer(values), pa.py_buffer(text)])
    elif item.limits and not item.limits[0] <= values.min(initial=0) <= values.max(initial=0) <= item.limits[1]:
        return kind.parse(cells, separator)
    else:
        items = arrays.from_numpy(values.astype(item.name, copy=False))
    if len(missing):
        is_given = np.ones(len(items), bool)
        is_given[missing] = False
        items = arrays.only(items, is_given)
    return kind.assemble(lengths, items, present)
