"""An encoding as JSON. It has version 1, which 0.1.0 reads, unless it uses anything that needs version 2."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from csv2wds import arrays
from csv2wds.errors import Error
from csv2wds.features.entries import Codes, Dates, Entry, Numbers, Plain, WindowPart, list_specs
from csv2wds.features.specs import FLOAT_TYPES, INTEGER_TYPES, checked_part
from csv2wds.kernels.samples import DATE_PARTS, Vocabulary
from csv2wds.records import from_json, to_json
from csv2wds.stats.counts import MOST_VALUES
from csv2wds.types import column_type, column_types, stored_type
from csv2wds.types.lists import MOST_ITEMS

_LATEST_VERSION = 2
_FIELDS_OF_VERSION_1 = {
    "plain": {"column", "dtype"},
    "numeric": {"columns", "dtype", "vector", "shift", "scale", "fill"},
    "categorical": {"columns", "vector", "vocabularies", "buckets"},
}
_KINDS: dict[str, type[Plain | Numbers | Dates]] = {"plain": Plain, "numeric": Numbers, "dates": Dates}

# A vocabulary is a list of its words. A large one is a Parquet file in base64, which needs no Python object for each.
_Words = list[str | int | bool] | str


@dataclass(frozen=True)
class _SavedCodes:
    """It has `vocabularies` or `buckets`, as in version 1, if those can say it all. Otherwise it has `coders`."""

    columns: list[str]
    vector: bool
    vocabularies: list[list[str | int | bool]] | None = None
    buckets: int | None = None
    coders: list[_Words | int] | None = None
    is_label: bool | None = None
    length: int | None = None
    keep_last: bool | None = None


def dump(entries: Mapping[str, Entry], schema: pa.Schema, parts: Mapping[str, WindowPart]) -> str:
    saved = {name: _save_entry(entry) for name, entry in entries.items()}
    is_new = any(kind.family in ("list", "bytes") for kind in column_types(schema)) or any(
        not fields.keys() <= _FIELDS_OF_VERSION_1.get(kind, set())
        or (kind == "numeric" and fields["dtype"] in INTEGER_TYPES)
        for entry in saved.values()
        for kind, fields in entry.items()
    )
    types = {field.name: column_type(field.type).name for field in schema}
    rows = {name: part if isinstance(part, int) else [part.start, part.stop, part.step] for name, part in parts.items()}
    fields = {"encoding_version": 2 if is_new or rows else 1, "types": types, "entries": saved}
    return json.dumps(fields | ({"rows": rows} if rows else {}))


def parse(text: str) -> tuple[dict[str, Entry], pa.Schema, dict[str, WindowPart]]:
    """Undo `dump`. For text that is damaged, this raises whichever of Python's or Arrow's errors it comes to."""
    saved = json.loads(text)
    if (version := saved["encoding_version"]) not in range(1, _LATEST_VERSION + 1):
        raise Error(f"The encoding has version {version!r}, and this reads up to {_LATEST_VERSION}. Upgrade csv2wds.")
    schema = pa.schema([(name, stored_type(kind).arrow) for name, kind in saved["types"].items()])
    entries = {name: _load_entry(entry, schema) for name, entry in saved["entries"].items()}
    if not all(_is_sound(entry, schema) for entry in entries.values()):
        raise ValueError("an entry does not fit its columns")
    rows = {name: slice(*part) if isinstance(part, list) else part for name, part in saved.get("rows", {}).items()}
    if not rows.keys() <= entries.keys():
        raise ValueError("it has rows for an entry that it lacks")
    return entries, schema, {name: checked_part(name, part) for name, part in rows.items()}


def _save_entry(entry: Entry) -> dict[str, Any]:
    if not isinstance(entry, Codes):
        return {kind: to_json(entry) for kind, cls in _KINDS.items() if isinstance(entry, cls)}
    coders = [each if isinstance(each, int) else _save_words(each.words) for each in entry.coders]
    saved = to_json(
        _SavedCodes(entry.columns, entry.vector, None, None, None, entry.is_label, entry.length, entry.keep_last)
    )
    if all(isinstance(each, list) for each in coders):
        return {"categorical": saved | {"vocabularies": coders}}
    if isinstance(coders[0], int) and coders.count(coders[0]) == len(coders):
        return {"categorical": saved | {"buckets": coders[0]}}
    return {"categorical": saved | {"coders": coders}}


def _load_entry(entry: dict[str, Any], schema: pa.Schema) -> Entry:
    ((kind, fields),) = entry.items()
    if kind != "categorical":
        return from_json(_KINDS[kind], fields)
    saved = from_json(_SavedCodes, fields)
    coders: list[Any] = saved.coders or saved.vocabularies or [saved.buckets or 0] * len(saved.columns)
    types = [column_type(schema.field(name).type).scalar.arrow for name in saved.columns]
    pairs = zip(coders, types, strict=True)
    loaded = [each if isinstance(each, int) else Vocabulary(_load_words(each, arrow)) for each, arrow in pairs]
    return Codes(saved.columns, saved.vector, loaded, saved.is_label, saved.length, saved.keep_last)


def _save_words(words: pa.Array) -> _Words:
    if len(words) <= MOST_VALUES:
        return list(words.to_pylist())
    encoding = "DELTA_BYTE_ARRAY" if words.type == pa.string() else "DELTA_BINARY_PACKED"  # Sorted words begin alike.
    settings = {
        "compression": "zstd",
        "use_dictionary": False,
        "column_encoding": encoding,
        "write_page_checksum": True,
    }
    pq.write_table(pa.table({"words": words}), sink := pa.BufferOutputStream(), row_group_size=len(words), **settings)
    return base64.b64encode(sink.getvalue()).decode()


def _load_words(saved: _Words, arrow: pa.DataType) -> pa.Array:
    if isinstance(saved, list):
        return pa.array(saved, arrow)
    try:
        file = pq.ParquetFile(pa.BufferReader(base64.b64decode(saved, validate=True)), page_checksum_verification=True)
        words = arrays.whole(file.read().column("words"))
    except OSError as error:
        raise ValueError(str(error)) from None
    words.validate(full=True)
    if words.type != arrow or words.null_count:
        raise ValueError("a vocabulary does not fit its column")
    return words


def _is_sound(entry: Entry, schema: pa.Schema) -> bool:
    if not entry.columns or min(map(schema.get_field_index, entry.columns)) < 0:
        return False
    if isinstance(entry, Plain):
        return entry.dtype in (*FLOAT_TYPES, "int64", "bool", None)
    if isinstance(entry, Dates):
        return bool(entry.parts) and set(entry.parts) <= DATE_PARTS.keys()
    if isinstance(entry, Codes):
        fits = all(not isinstance(each, int) or each > 0 for each in entry.coders)
    else:
        sizes = {len(each) for each in (entry.columns, entry.shift, entry.scale, entry.fill) if each is not None}
        fits = (
            entry.dtype in FLOAT_TYPES + INTEGER_TYPES
            and len(sizes) == 1
            and (entry.clip is None or len(entry.clip) == 2)
        )
    lengths = [spec.length for spec in list_specs(entry, schema)] if fits else []
    return fits and 0 < (entry.length or 1) <= MOST_ITEMS and (all(lengths) or len(lengths) == 1)
