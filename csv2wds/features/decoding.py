"""From an entry of a batch back to its columns' values: the work of `Encoding.decode`."""

from typing import Any

import numpy as np
import pyarrow as pa

from csv2wds.errors import Error, UsageError
from csv2wds.features.entries import Codes, Numbers, list_specs
from csv2wds.kernels.samples import Array, Vocabulary
from csv2wds.ragged import Ragged


def decode_entry(name: str, entry: Numbers | Codes, schema: pa.Schema, given: Any) -> dict[str, list[Any]]:
    specs = list_specs(entry, schema)
    if isinstance(entry, Codes) and len(entry.vocabularies) < len(set(entry.columns)):
        raise Error(f"{name!r} is hashed, and a hash cannot be turned back into its value.")
    if isinstance(given, Ragged) and len(entry.columns) == 1:
        values = np.fromiter(_values(name, entry, 0, _to_numpy(given.values)), object)
        return {entry.columns[0]: Ragged(values, _to_numpy(given.offsets)).tolist()}
    widths, array = [spec.length or 1 for spec in specs] or [1] * len(entry.columns), _to_numpy(given)
    # Windows have a second axis, and are decoded as their rows, one after the other.
    if sum(widths) > 1 and sum(widths) not in (array.size, np.prod(array.shape[1:]), np.prod(array.shape[2:])):
        raise _misfit(name, entry, sum(widths))
    parts = np.split(array.reshape(-1, sum(widths)), np.cumsum(widths)[:-1], axis=1)
    decoded = {}
    for at, (column, part) in enumerate(zip(entry.columns, parts, strict=True)):
        flat, size = _values(name, entry, at, part.ravel()), widths[at]
        has_lists = specs and specs[at].length and schema.field(column).type.num_fields
        decoded[column] = [flat[start : start + size] for start in range(0, len(flat), size)] if has_lists else flat
    return decoded


def _to_numpy(values: Any) -> Array:
    if hasattr(values, "detach"):  # NumPy has no bfloat16.
        values = (values.double() if values.is_floating_point() else values).detach().cpu()
    return np.asarray(values)


def _values(name: str, entry: Numbers | Codes, at: int, array: Array) -> list[Any]:
    """Decode the values of the column at this place in the entry."""
    if array.dtype.kind not in ("iu" if isinstance(entry, Codes) else "iuf") and array.size:
        raise _misfit(name, entry, len(entry.columns))
    if isinstance(entry, Numbers):
        array = array * np.float64(entry.scale[at]) + entry.shift[at] if entry.scale and entry.shift else array
        return list((np.expm1(array, dtype=np.float64) if entry.log else array).tolist())
    if (array < 0).any() or (array >= entry.cardinalities[at]).any():
        raise _misfit(name, entry, len(entry.columns))
    vocabulary, numbers = entry.coders[at], array.astype(np.int64) - (not entry.is_label)
    assert isinstance(vocabulary, Vocabulary)
    return list(vocabulary.words.take(pa.array(numbers, mask=numbers < 0)).to_pylist())


def _misfit(name: str, entry: Numbers | Codes, width: int) -> UsageError:
    if isinstance(entry, Numbers):
        return UsageError(f"The values of {name!r} must be numbers in {width} column(s), as in a batch.")
    return UsageError(
        f"The codes of {name!r} must be integers in {width} column(s), from 0 to below its "
        f"cardinalities {entry.cardinalities}."
    )
