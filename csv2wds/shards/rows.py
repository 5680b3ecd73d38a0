"""The `rows` layout: each row is a sample, with a member for each of its files and, last, one for its JSON."""

import re
from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.kernels.encode import encode_json_lines
from csv2wds.shards import tar
from csv2wds.shards.samples import JSON
from csv2wds.types import BYTES, column_type

# With a key, two of these fit the 100 bytes that a header has for a name.
EXTENSION = re.compile(r"(?=.{1,30}\Z)[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_EXTENSIONS_MARK = "\0extension of "


def extensions_column(name: str) -> str:
    """Return the name of the column in which the extensions of a column of files travel with it. It is not stored."""
    return _EXTENSIONS_MARK + name


def encode_rows(table: pa.Table, schema: pa.Schema, members: Mapping[str, str], prefix: str, first_key: int) -> bytes:
    """Return the tar members of a block. `members` maps extensions to columns, as --member does.

    The table has the columns of `schema`, and then any that `extensions_column` names.
    """
    files = [at for at, arrow in enumerate(schema.types) if arrow == BYTES.arrow]
    taken = [{JSON, *members} for _ in range(len(table) if files else 0)]
    columns: list[tuple[Sequence[str | None], Sequence[bytes | memoryview | None]]] = []
    for at in files:
        name = schema[at].name
        contents = [content for chunk in table.column(at).chunks for content in BYTES.views(chunk)]
        given = next((extension for extension, column in members.items() if column == name), None)
        extensions = [given] * len(table) if given else _free_extensions(table, name, taken)
        columns.append((extensions, contents))
        present = np.array([content is not None for content in contents], bool)
        table = table.set_column(at, name, arrays.only(arrays.strings(extensions), present))
    rows = arrays.contiguous(table.select(range(len(schema))))
    for extension, name in members.items():
        if (kind := column_type(schema.field(name).type)) is not BYTES:
            values = rows.column(name)
            text = kind.format(kind.as_number(values) if kind.family == "bool" else values)
            columns.append(([extension] * len(rows), text.view(pa.binary()).to_pylist()))
    columns.append(([JSON] * len(rows), encode_json_lines(rows).view(pa.binary()).to_pylist()))
    return tar.members(prefix, first_key, columns)


def _free_extensions(table: pa.Table, name: str, taken: Sequence[set[str]]) -> list[str]:
    """Return each file's extension, or else the column's name. If its row has that already, the name goes first."""
    plain = ".".join(re.findall(r"[a-z0-9_-]+", name.lower()[:30])) or "bin"
    column = extensions_column(name)
    extensions = []
    for own, others in zip(
        table[column].to_pylist() if column in table.column_names else repeat(None), taken, strict=False
    ):
        extension = wanted = own or plain
        number = 0
        while extension in others:
            extension, number = f"{plain}{number or ''}.{wanted}", number + 1
        others.add(extension)
        extensions.append(extension)
    return extensions
