"""WebDataset's samples: how a tar's members are grouped by key, and which columns they give.

Each extension is a column: `cls` an integer, `txt` text, `json` its fields, and the rest bytes. Nothing is unpickled.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from csv2wds import kernels
from csv2wds.errors import escape
from csv2wds.shards import tar
from csv2wds.types import BOOL, FLOAT64, INT64, STRING, ColumnType, list_type
from csv2wds.types.scalars import EXACT_IN_FLOAT64

JSON = "json"
KEY = "__key__"  # the column of the samples' keys, named as in webdataset
TYPED_MEMBERS: dict[str, ColumnType] = {"cls": INT64, "txt": STRING}

_FIELD_PREFIX = "json."
_METADATA = re.compile(rb"__[^/]*__($|/)")  # as webdataset tells it
_NO_CONTENT_TYPES = b"5V"  # a folder, and a volume's label
_INTEGER = re.compile(rb"\s*[-+]?[0-9]{1,19}\s*")

Span = tuple[int, int]  # where a member's content starts and stops


class Sample(NamedTuple):
    key: bytes
    start: int  # of its first header
    members: dict[str, Span]  # by extension, in the tar's order

    @property
    def stop(self) -> int:
        return tar.padded(next(reversed(self.members.values()))[1])


class BadSample(ValueError):
    """The text says what is wrong with a sample, and what to do."""


def shown(name: bytes) -> str:
    """Return a member's name or a key, for a message."""
    return f"'{escape(name.decode(errors='replace'), 100)}'"


def key_text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def samples(entries: Iterable[tar.Entry], passed_over: Callable[[bytes], object] = len) -> Iterator[Sample]:
    """Group neighbours with one key, which is a name up to the first dot of its last part.

    `passed_over` gets the name of each file that belongs to no sample, since it is hidden or has no extension.
    """
    sample = None
    for name, kind, first, start, size in entries:
        base = name.rfind(b"/") + 1
        dot = name.find(b".", base)
        if kind != tar.FILE and kind in _NO_CONTENT_TYPES:
            continue
        if dot <= base or dot == len(name) - 1 or (name[0] == 95 and _METADATA.match(name)):  # 95 is an underscore.
            passed_over(name)
            continue
        if kind != tar.FILE:
            raise BadSample(
                f"{shown(name)} is a link, a sparse file or a device, and has no plain content. "
                "Write the tar again, with `tar --dereference --hard-dereference` and without --sparse."
            )
        extension = name[dot + 1 :].decode(errors="backslashreplace").lower()
        if extension == KEY:
            raise BadSample(f"{shown(name)} has the extension {KEY}, which is the column of keys. Rename the file.")
        if sample is None or name[:dot] != sample.key:
            if sample:
                yield sample
            sample = Sample(name[:dot], first, {})
        elif extension in sample.members:
            raise BadSample(
                f"sample {shown(sample.key)} has two members with the extension '{escape(extension, 40)}'. A key ends "
                "at the first dot of a file's name. Write the tar again, with a key for each sample."
            )
        sample.members[extension] = start, start + size
    if sample:
        yield sample


class BlockMembers(NamedTuple):
    """The samples of a block."""

    keys: list[bytes]
    # By extension, where the content of each sample's member starts and then stops. Both are 0 if it has none.
    edges: dict[str, NDArray[np.int32]]

    @classmethod
    def of(cls, block: memoryview) -> "BlockMembers":
        if kernels.COMPILED and (compiled := kernels.native.find_members(block)):
            return cls(*compiled)
        found = list(samples(tar.entries_of(block)))
        edges = {
            name: np.array([each.members.get(name, (0, 0)) for each in found], np.int32).ravel()
            for name in {name for each in found for name in each.members}
        }
        return cls([each.key for each in found], edges)

    @property
    def size(self) -> int:
        return len(self.keys)

    def edges_of(self, extension: str) -> NDArray[np.int32]:
        return self.edges[extension] if extension in self.edges else np.zeros(2 * self.size, np.int32)


def contents(block: memoryview, edges: NDArray[np.int32]) -> list[memoryview | None]:
    return [block[start:stop] if start else None for start, stop in edges.reshape(-1, 2).tolist()]


def member_value(extension: str, content: bytes | memoryview) -> Any:
    """Return a `cls` as an int, a `txt` as a str, or a `json` as a dict. A `ValueError` says what it is not."""
    content = bytes(content)
    if extension == "cls":
        if not _INTEGER.fullmatch(content) or not -(1 << 63) <= (number := int(content)) < 1 << 63:
            raise ValueError("an integer")
        return number
    try:
        value = content.decode() if extension == "txt" else json.loads(content.decode("utf-8-sig"))
        if extension == JSON and (b"\\ud" in content or b"\\uD" in content):
            json.dumps(value, ensure_ascii=False).encode()  # Half of a surrogate pair is not text.
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, str if extension == "txt" else dict):
        raise ValueError("UTF-8 text" if extension == "txt" else "a JSON object")
    return value


def column_of_field(key: str, extensions: Collection[str]) -> str:
    """A JSON field keeps its name, unless a member has it."""
    return _FIELD_PREFIX + key if not key or key in extensions or key.startswith(_FIELD_PREFIX) else key


def field_of_column(name: str) -> str:
    return name.removeprefix(_FIELD_PREFIX)


def json_type(values: Sequence[Any]) -> ColumnType | None:
    """Return the type that holds these JSON values exactly, or None if only their JSON text does. Not all are None."""
    classes = set(map(type, values)) - {type(None)}
    if classes == {list}:
        items = [item for value in values for item in value or () if item is not None]
        return list_type(json_type(items) if items else STRING)
    if not classes <= {int, float}:
        return STRING if classes == {str} else BOOL if classes == {bool} else None
    integers = [value for value in values if type(value) is int]
    if float in classes:
        return FLOAT64 if max(map(abs, integers), default=0) <= EXACT_IN_FLOAT64 else None
    return INT64 if -(1 << 63) <= min(integers) <= max(integers) < 1 << 63 else None


def json_column(values: Sequence[Any], kind: ColumnType) -> pa.Array:
    """Return JSON values as a column. In one of text, whatever is not text is spelled as JSON."""
    if kind == STRING:
        values = [value if value is None or type(value) is str else json.dumps(value) for value in values]
    return kind.adopt(pa.array(values, kind.arrow))
