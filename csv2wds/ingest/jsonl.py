"""Reads JSON Lines as cells. Numbers keep their spelling, so that their types are inferred as they are in CSV."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from csv2wds import arrays
from csv2wds.errors import Error, format_names
from csv2wds.ingest.csv.evidence import Trait
from csv2wds.ingest.csv.text import repair_utf8
from csv2wds.ingest.lists import number_traits
from csv2wds.ingest.notices import Notices
from csv2wds.ingest.rows import BadLine, Cells, Chunk


class _JsonNumber(str):
    """The spelling of a number, which its class tells apart from a JSON string."""

    __slots__ = ()


def _dict_of_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


# Arrow's reader would round large integers, and guess types anew for each chunk.
_DECODER = json.JSONDecoder(
    parse_int=_JsonNumber, parse_float=_JsonNumber, parse_constant=_JsonNumber, object_pairs_hook=_dict_of_distinct_keys
)
_LITERALS = {None: "", True: "true", False: "false"}


def _spelled_list(items: list[Any]) -> tuple[str, int]:
    """Return a flat list as JSON text, and its traits."""
    kinds = set(map(type, items))
    traits = Trait.VALUE | Trait.LIST | Trait.TEXT_ITEM * (str in kinds) | Trait.BOOLEAN_ITEM * (bool in kinds)
    words = [item if type(item) is _JsonNumber else json.dumps(item, ensure_ascii=False) for item in items]
    return f"[{','.join(words)}]", traits | number_traits(item for item in items if type(item) is _JsonNumber)


class JsonObjects:
    """The objects in a chunk. Their `keys`, in the order in which they first appear, are the chunk's columns."""

    def __init__(self, chunk: Chunk, encoding: str | None, notices: Notices) -> None:
        self._chunk = chunk
        self._lines = repair_utf8(chunk.data, chunk.file, chunk.first_line, encoding, notices).splitlines()
        self._bad: list[BadLine] = []
        self._empty: list[range] = []
        self._objects = dict(self._decode())  # by line
        self.keys = list(dict.fromkeys(key for each in self._objects.values() for key in each))

    def read_cells(self, positions: Mapping[int, int]) -> Cells:
        """Return the cells. `positions` says where each wanted column of the schema is among the keys."""
        chunk, lines = self._chunk, np.fromiter(self._objects, np.int64)
        cells = Cells(
            [chunk], len(lines), {}, lambda: lines, lambda row: self._lines[lines[row]].decode(), self._bad, self._empty
        )
        for column, position in positions.items():
            key = self.keys[position]
            values: list[Any] = [each.get(key) for each in self._objects.values()]
            classes = list(map(type, values))
            if dict in classes:
                raise self._nested(key, lines[classes.index(dict)])
            if list in classes:
                traits = cells.list_traits[column] = np.zeros(len(values), np.int64)
                for row in (row for row, kind in enumerate(classes) if kind is list):
                    if not {dict, list}.isdisjoint(map(type, values[row])):
                        raise self._nested(key, lines[row])
                    values[row], traits[row] = _spelled_list(values[row])
            text = arrays.strings([value if isinstance(value, str) else _LITERALS[value] for value in values])
            cells.columns[column] = arrays.only(text, np.array([value is not None for value in values], bool))
            if str in classes:
                cells.json_strings.add(column)
        return cells

    def _nested(self, key: str, line: int) -> Error:
        return Error(
            f"{self._chunk.file}, line {self._chunk.first_line + line}: column {format_names([key])} is nested. Only "
            "single values and flat lists can be stored: flatten it, or leave it out with --exclude."
        )

    def _decode(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, data in enumerate(self._lines):
            if not (text := data.decode()).strip():
                self._empty.append(range(line, line + 1))
                continue
            try:
                found = _DECODER.decode(text)
                if not isinstance(found, dict):
                    raise ValueError("it is another kind of value")
                if "\\ud" in text or "\\uD" in text:
                    json.dumps(found, ensure_ascii=False).encode()  # Half of a surrogate pair is not text.
            except (ValueError, RecursionError) as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else getattr(error, "reason", error)
                self._bad.append(BadLine(line, text, f"not a JSON object ({cause})", "Put one object on each line"))
            else:
                yield line, found
