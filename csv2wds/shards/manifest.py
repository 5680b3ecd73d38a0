"""`manifest.json`, which lists a dataset's columns, shards and sources. Writing it is what makes a dataset exist.

The names and the order of the dataclasses' fields are those of the stored JSON. A manifest is untrusted input, so all
of it is checked when it is read.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Self

import pyarrow as pa
from msgspec import Meta

from csv2wds.errors import Error, escape
from csv2wds.records import from_json, to_json
from csv2wds.shards.options import LAYOUTS, TARS
from csv2wds.shards.rows import EXTENSION
from csv2wds.stats.statistics import Column
from csv2wds.storage.retry import retry_if_damaged
from csv2wds.storage.store import MANIFEST_NAME, Damaged, Store
from csv2wds.types import BYTES, ColumnType, ListType, stored_type

NAME = MANIFEST_NAME
FORMAT = "csv2wds"
FORMAT_VERSION = 2  # the latest. A dataset has the lowest that can hold it.

SHARD_NAME = re.compile(r"shard-([0-9]{6,15})\.tar")
SIDE_FILE_NAME = re.compile(r"(index|values)-[0-9a-f]{16}\.parquet|quarantine-[0-9a-f]{16}\.jsonl")
# What open_clip and timm read beside the shards. They follow from the manifest, and we never read them.
COMPANION_NAMES = ("sizes.json", "_info.json")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SHARE = re.compile(r"([^,=]+)=(\d+(?:\.\d+)?(?:e-\d+)?)")
_MOST_BYTES = 256 << 20
_FIRST_BYTES = f'{{"format":"{FORMAT}"'.encode()
_Rows = Annotated[int, Meta(ge=0, lt=1 << 53)]


class TooNew(Error):
    """A later version of csv2wds wrote the dataset."""


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


def shard_number(name: str) -> int | None:
    """Return the number in a shard's file name, or None for any other name."""
    found = SHARD_NAME.fullmatch(name)
    return int(found[1]) if found else None


def schema_of(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema([(column.name, stored_type(column.type).arrow) for column in columns])


def is_inside(name: str) -> bool:
    """Return whether a relative name stays in its folder, also on a server that takes a backslash for a slash."""
    return name.isprintable() and {"", ".", ".."}.isdisjoint(name.replace("\\", "/").split("/"))


@dataclass(frozen=True)
class Shard:
    """A tar file of blocks."""

    name: str
    rows: Annotated[int, Meta(gt=0, lt=1 << 48)]
    bytes: Annotated[int, Meta(ge=1536, le=1 << 43)]


@dataclass(frozen=True)
class SideFile:
    """The index, the values file or a file of quarantined rows."""

    name: str
    rows: _Rows
    bytes: Annotated[int, Meta(gt=0, le=1 << 43)]


@dataclass
class SourceRecord:
    """A source that was converted, and what became of its rows."""

    url: str
    size: int | None = None
    version: str | None = None
    rows: _Rows = 0  # written: to this dataset, or to another split
    left_out: _Rows = 0
    quarantined: _Rows = 0
    empty: _Rows = 0


@dataclass(frozen=True)
class Spelling:
    """How a column's numbers or dates were read in files with this separator. An append reads them the same way."""

    column: str
    separator: str
    reading: str


@dataclass(frozen=True)
class Manifest:
    """All that is known about a dataset without reading its index."""

    fingerprint: str
    layout: str
    rows: _Rows
    columns: list[Column]
    index: SideFile
    shards: list[Shard]
    sources: list[SourceRecord]
    shuffled: bool = False
    values: SideFile | None = None
    quarantine: list[SideFile] = field(default_factory=list)
    spellings: list[Spelling] = field(default_factory=list)
    split: str | None = None  # the flags that sent rows here, and not to another split
    files: dict[str, str] | None = None  # for each column of --files, the column that had the paths
    members: dict[str, str] | None = None  # for each extension of --member, its column
    tars_elsewhere: bool | None = None  # The indexed tars are in another folder, which the user must name.

    @cached_property
    def schema(self) -> pa.Schema:
        return schema_of(self.columns)

    @property
    def split_shares(self) -> dict[str, float]:
        """The name and share of each split that was made with this dataset, in order. It is empty if there was none."""
        flag = re.match(r"--split (\S+)", self.split or "")
        return {name: float(share) for name, share in _SHARE.findall(flag[1] if flag else "")}

    @property
    def format_version(self) -> int:
        has_new_types = any(column.items is not None or column.type == BYTES.name for column in self.columns)
        return 2 if has_new_types or self.members or self.layout == TARS else 1

    @property
    def has_companions(self) -> bool:
        return self.layout == "rows" and bool(self.members or BYTES.arrow in self.schema.types)

    def side_files(self) -> list[SideFile]:
        """Return the listed files that are not shards."""
        return [self.index, *([self.values] if self.values else []), *self.quarantine]

    def file_names(self) -> set[str]:
        """Return the files that are ours to replace and delete, which indexed tars never are."""
        shards = () if self.layout == TARS else (shard.name for shard in self.shards)
        return {*(file.name for file in self.side_files()), *shards, *COMPANION_NAMES * self.has_companions}

    def to_bytes(self) -> bytes:
        """Return the file's content: JSON with one line for each column, shard and source."""

        def format_value(value: object) -> str:
            if isinstance(value, list) and value:
                return "[\n" + ",\n".join(f"    {format_value(item)}" for item in value) + "\n  ]"
            return json.dumps(value, allow_nan=False)

        entries = {"format": FORMAT, "format_version": self.format_version, **to_json(self)}
        lines = ",\n".join(f'  "{key}": {format_value(value)}' for key, value in entries.items())
        return f"{{\n{lines}\n}}\n".encode()

    @classmethod
    def read(cls, store: Store) -> Self:
        """Read and check the manifest. Raises `NotFound`, `Damaged`, `TooNew`, or `Error` if it is not ours."""
        return retry_if_damaged(lambda _: cls._read(store))

    @classmethod
    def _read(cls, store: Store) -> Self:
        where = store.locate(NAME)
        not_a_manifest = Error(f"{where} is not a csv2wds manifest. Check the URL, or use another folder.")
        with store.open(NAME) as file:
            data = file.read(_MOST_BYTES + 1)
        try:
            if len(data) > _MOST_BYTES:
                raise ValueError("it is far too large")
            entries = json.loads(data, parse_constant=int)
        except (ValueError, RecursionError) as error:
            # --overwrite replaces a damaged manifest, so another program's file must not pass for one.
            ours = _FIRST_BYTES.startswith(b"".join(data[:100].split())[: len(_FIRST_BYTES)])
            raise damaged(where, str(error)) if ours else not_a_manifest from None
        if not isinstance(entries, dict) or entries.get("format") != FORMAT:
            raise not_a_manifest
        version = entries.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise TooNew(
                f"{where} has format_version {version}, and this csv2wds reads up to {FORMAT_VERSION}. Upgrade csv2wds."
            )
        try:
            manifest = from_json(cls, entries)
        except ValueError as error:
            raise damaged(where, str(error)) from None
        if (fault := next(manifest._faults(), None)) or version != manifest.format_version:
            raise damaged(where, fault or "format_version is wrong")
        return manifest

    def _faults(self) -> Iterator[str]:
        # These files are read, and deleted under --overwrite, so only names that we write are accepted.
        # Indexed tars are only read, and may have any name that stays in their folder.
        for shard in self.shards:
            if not (is_inside(shard.name) if self.layout == TARS else SHARD_NAME.fullmatch(shard.name)):
                yield f"'{shard.name}' is not the name of a shard in this folder"
        for file in self.side_files():
            if not SIDE_FILE_NAME.fullmatch(file.name):
                yield f"'{file.name}' is not the name of a file of this dataset"
        if len({shard.name for shard in self.shards}) < len(self.shards):
            yield "a shard is listed twice"
        if not self.shards or self.rows != sum(shard.rows for shard in self.shards):
            yield f"it claims {self.rows} rows, but its shards do not add up to that"
        if not {spelling.column for spelling in self.spellings} <= {column.name for column in self.columns}:
            yield "it has a spelling for a column that it lacks"
        if not {*(self.files or ()), *(self.members or {}).values()} <= {column.name for column in self.columns}:
            yield "it has files or members of a column that it lacks"
        if not all(map(EXTENSION.fullmatch, self.members or ())):
            yield "a member has an impossible extension"
        if self.layout not in (*LAYOUTS, TARS):
            yield f"the layout '{self.layout}' is not known"
        if not self.columns or len({column.name for column in self.columns}) < len(self.columns):
            yield "its columns are missing or repeated"
        for column in self.columns:
            if _SURROGATE.search(column.name):
                yield "a column's name is not valid text"
            try:
                kind = stored_type(column.type)
            except KeyError:
                yield f"the type '{column.type}' is not known"
                return
            lacks_values = column.distinct is not None and not self.values
            if lacks_values or not _statistics_are_possible(column, kind, self.rows):
                yield f"column '{column.name}' has impossible statistics"


def _statistics_are_possible(column: Column, kind: ColumnType, rows: int) -> bool:
    """Return whether a column of this type and this many rows could have these statistics."""
    of_lists = (column.items, column.missing_items, column.max_length)
    if any((count is None) == isinstance(kind, ListType) for count in of_lists) or not 0 <= column.missing <= rows:
        return False
    counts = [column.finite(rows), column.infinite, column.distinct or 0, *(count or 0 for count in of_lists)]
    kind, rows = kind.scalar, rows if column.items is None else min(column.items, 1 << 62)
    numbers = (column.min, column.max, column.mean, column.std)
    if not all(0 <= count <= rows for count in (*counts, *(column.histogram or ()))):
        return False
    if not all(abs(number or 0) <= sys.float_info.max for number in numbers) or (column.std or 0) < 0:
        return False
    if column.distinct is not None and not kind.has_counts:
        return False
    if column.min is None or column.max is None:
        return column.min is column.max
    if not kind.has_moments or column.min > column.max:
        return False
    if kind.limits is None:
        return True
    least, greatest = kind.limits
    return all(isinstance(number, int) and least <= number <= greatest for number in (column.min, column.max))


def damaged(where: str, fault: str) -> Damaged:
    """Return the error for a damaged manifest or side file. `fault` may quote the file, so it is escaped."""
    return Damaged(
        f"{where} is damaged: {escape(fault, 200)}. Restore it from a copy, or convert again with --overwrite."
    )
