"""`BytesType`: the content of a file, or any other run of bytes."""

import binascii
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.sizes import size_text
from csv2wds.types.base import ColumnType


class BytesType(ColumnType):
    """As text, which is what CSV and JSON can hold, bytes are spelled in Base64."""

    family = "bytes"
    has_variable_size = True
    fixed_bytes = 4  # its offset

    def parse(self, text: pa.Array) -> pa.Array:
        return self.of(list(map(_from_base64, text.to_pylist())))

    def format(self, values: pa.Array) -> pa.Array:
        spelled = [value and binascii.b2a_base64(value, newline=False) for value in values.to_pylist()]
        return self.of(spelled).view(pa.string())

    def show(self, values: pa.Array) -> pa.Array:
        sizes = np.diff(self.variable_bytes(values)).tolist()
        return arrays.only(arrays.strings([f"<{size_text(size)}>" for size in sizes]), arrays.present(values))

    def variable_bytes(self, values: pa.Array) -> NDArray[np.int32]:
        return arrays.text_offsets(values)

    def of(self, values: Sequence[bytes | memoryview | None]) -> pa.Array:
        """Return an array of these values, which must take less than 2 GiB together."""
        offsets = arrays.edges_of(np.array([len(value or b"") for value in values], np.int64))
        if offsets[-1] >= 1 << 31:
            raise pa.ArrowCapacityError("the values of one block take over 2 GiB")
        buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(b"".join(filter(None, values)))]
        present = np.array([value is not None for value in values], bool)
        return arrays.only(pa.Array.from_buffers(self.arrow, len(values), buffers), present)

    def views(self, values: pa.Array) -> list[memoryview | None]:
        """Undo `of`, with no copy."""
        data, edges = arrays.text_data(values), arrays.text_offsets(values).tolist()
        present = arrays.present(values).tolist()
        return [data[edges[row] : edges[row + 1]] if present[row] else None for row in range(len(values))]


def _from_base64(text: str | None) -> bytes | None:
    try:
        return None if text is None else binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        return None
