"""`View`: what a `Dataset` is inside. It says how many samples begin in each block, and how to pick them out.

    stored datasets -> a `Subset` of each -> `Rows`, which joins them -> `Windows` or `Groups`, if asked for

The blocks of a view are those of its datasets, numbered one after the other, whether or not they hold a sample.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.arrays import Ints, edges_of
from csv2wds.dataset.subsets import FirstBlocks, Subset
from csv2wds.digests import digest
from csv2wds.errors import Error, UsageError, escape, format_names, warn
from csv2wds.shards.stored import StoredDataset
from csv2wds.types import column_type

T = TypeVar("T")

# A block, and the numbers of some of the samples that begin in it, or None for all of them.
Wanted = tuple[int, Ints | None]

_MOST_DESCRIBED = 300  # characters. A condition may list thousands of values.


class NoSuchRow(Error, IndexError):
    """A row number is outside the dataset."""


@dataclass(frozen=True, eq=False)
class View(ABC):
    """Making one reads nothing. Any scan runs when `counts` is first needed."""

    @property
    @abstractmethod
    def rows(self) -> "Rows":
        """The rows that the samples are made of."""

    @property
    @abstractmethod
    def call(self) -> str:
        """How `rows` are made into samples, such as `.groups("query")`."""

    @cached_property
    @abstractmethod
    def counts(self) -> Ints:
        """How many samples begin in each block."""

    @cached_property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """That of `read`, which gives a row for each sample."""

    @abstractmethod
    def read(self, wanted: Sequence[Wanted], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield these samples, whose blocks must ascend."""

    @abstractmethod
    def over(self, rows: "Rows") -> Self:
        """Return the same kind of view of other rows."""

    @cached_property
    def edges(self) -> Ints:
        """The number of each block's first sample, followed by the number of all samples."""
        return edges_of(self.counts)

    def __len__(self) -> int:
        return self.rows.first.manifest.rows if self.is_plain else int(self.edges[-1])

    @property
    def is_plain(self) -> bool:
        """Whether this is just one stored dataset."""
        return not self.description

    @cached_property
    def description(self) -> str:
        """The calls that made this view. It names no URL, since a state holds it."""
        parts = [part.description for part in self.rows.parts]
        joined = parts[0] if len(parts) == 1 else f"[{', '.join(f'dataset{each}' for each in parts)}]"
        return _shortened((joined + self.call).removeprefix("."))

    @cached_property
    def key(self) -> str:
        """Identifies the samples and their values, wherever they are stored."""
        return self.rows.parts[0].key if self.is_plain else digest(([part.key for part in self.rows.parts], self.call))

    @property
    def name(self) -> str:
        """For messages, and for the manifest of a dataset that is made from it."""
        parts = [part.stored.store.url + _shortened(part.description) for part in self.rows.parts]
        return (parts[0] if len(parts) == 1 else f"[{_shortened(', '.join(parts))}]") + self.call

    def with_cache(self, cache_dir: str) -> Self:
        return self.over(Rows([part.with_cache(cache_dir) for part in self.rows.parts]))

    def before_appends(self, blocks: Sequence[int]) -> Self:
        """Return the view as it was when each dataset had so many blocks. The blocks keep their present numbers."""
        parts = [
            part if count >= len(part.stored.index) else part.narrowed(FirstBlocks, f"blocks({count})", blocks=count)
            for part, count in zip(self.rows.parts, blocks, strict=True)
        ]
        return self if parts == list(self.rows.parts) else self.over(Rows(parts))

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield all samples, in order."""
        wanted = [(block, None) for block in np.flatnonzero(self.counts).tolist()]
        return self.read(wanted, self.schema.names if columns is None else columns)

    def take(self, samples: NDArray[Any], columns: Sequence[str]) -> pa.Table:
        """Read samples by the numbers that a user gave, in any order. Each block that is needed is read once."""
        if not samples.size:
            return self.schema.empty_table().select(columns)
        if samples.ndim != 1 or samples.dtype.kind not in "iu":
            raise UsageError("take() needs a flat list of row numbers.")
        if len(outside := samples[(samples < -len(self)) | (samples >= len(self))]):
            raise NoSuchRow(f"There is no row {outside[0]:,}: {self.name} has {len(self):,} rows, numbered from 0.")
        samples = samples.astype(np.int64) % len(self)
        order = np.argsort(samples, kind="stable")
        samples = samples[order]
        blocks, firsts = np.unique(np.searchsorted(self.edges, samples, "right") - 1, return_index=True)
        pairs = zip(blocks.tolist(), np.split(samples, firsts[1:]), strict=True)
        found = self.read([(block, each - self.edges[block]) for block, each in pairs], columns)
        return pa.Table.from_batches(found).take(arrays.from_numpy(np.argsort(order)))

    def require_samples(self) -> None:
        """Raise an error that names the first step that left nothing, if there is no sample."""
        if len(self):
            return
        cause = f"no key has enough rows for {self.call[1:]}. Use shorter windows, or check by="
        if not len(self.rows):
            step = next(each for each in self.rows.parts[0].chain if not each.counts.any())
            assert step.parent
            cause = (
                f"{escape(step.call, _MOST_DESCRIBED)} keeps none of the {step.parent.counts.sum():,} rows before it. "
                "Check its arguments against the dataset's stats"
            )
        raise Error(f"The view of {self.rows.first.store.url} is empty: {cause}.")

    def __getstate__(self) -> dict[str, Any]:
        """Another process finds the results of scans in the cache, or else scans again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Rows(View):
    """The rows of some subsets, one after the other. Each row is a sample."""

    parts: Sequence[Subset]

    @classmethod
    def of(cls, stored: StoredDataset) -> Self:
        return cls([Subset(stored)])

    @classmethod
    def join(cls, views: Sequence[View]) -> View:
        if len(views) == 1:
            return views[0]
        if of_spans := [view for view in views if view is not view.rows]:
            raise Error(
                f"{of_spans[0].name} cannot be joined. Join the datasets first, and take windows or groups last."
            )
        first, *others = ({f"{each.name} ({column_type(each.type)})" for each in view.schema} for view in views)
        for view, own in zip(views[1:], others, strict=True):
            if own != first:
                lacks, adds = (format_names(sorted(names)) or "none" for names in (first - own, own - first))
                raise Error(
                    f"{view.name} has other columns than {views[0].name}: it lacks {lacks}, and adds {adds}. "
                    "Convert them with the same --columns and --type, or load them as a mix."
                )
        parts = [part for view in views for part in view.rows.parts]
        held_out = {(part.parent, part.call.removesuffix("[1]")) for part in parts if part.held_out}
        if any((part.parent, part.call.removesuffix("[0]")) in held_out for part in parts):
            warn("Both sides of a fold are joined, so no row is held out. Unpack them: train, val = dataset.fold(...).")
        return cls(parts)

    @property
    def rows(self) -> "Rows":
        return self

    @property
    def call(self) -> str:
        return ""

    @property
    def first(self) -> StoredDataset:
        return self.parts[0].stored

    @property
    def cache_dir(self) -> str | None:
        return self.parts[0].cache_dir

    @cached_property
    def counts(self) -> Ints:
        return self.parts[0].counts if len(self.parts) == 1 else np.concatenate([part.counts for part in self.parts])

    @cached_property
    def schema(self) -> pa.Schema:
        return self.first.manifest.schema

    @cached_property
    def with_missing(self) -> frozenset[str]:
        """The columns that may have a missing value, as far as is known without a scan."""
        return frozenset().union(*(part.with_missing for part in self.parts))

    @cached_property
    def first_blocks(self) -> Ints:
        """The number of each part's first block, followed by the number of all blocks."""
        return edges_of(np.array([len(part.stored.index) for part in self.parts]))

    @cached_property
    def decoded_bytes(self) -> Ints:
        """For each block, about how much memory our rows take."""
        if self.is_plain:
            return self.first.index.decoded
        sizes = np.concatenate([part.stored.index.decoded / part.stored.index.rows for part in self.parts])
        return np.ceil(sizes * self.counts).astype(np.int64)

    @cached_property
    def stored_bytes(self) -> Ints:
        lengths = [part.stored.index.length for part in self.parts]
        return lengths[0] if len(lengths) == 1 else np.concatenate(lengths)

    def over(self, rows: "Rows") -> Self:
        return type(self)(rows.parts)

    def locate(self, block: int) -> tuple[int, int]:
        """Return the number of a block's part, and the block's own number in that part."""
        if len(self.parts) == 1:
            return 0, block
        part = int(np.searchsorted(self.first_blocks, block, "right")) - 1
        return part, block - self.first_blocks.item(part)

    def scan(
        self, columns: Sequence[str], function: Callable[[int, pa.RecordBatch], T], *, by_column: bool = False
    ) -> Generator[T, None, None]:
        """As `Subset.scan`, over all parts."""

        def in_part(first: int, block: int, rows: pa.RecordBatch) -> T:
            return function(first + block, rows)

        for part, first in zip(self.parts, self.first_blocks.tolist(), strict=False):
            yield from part.scan(columns, partial(in_part, first), by_column=by_column)

    def read(self, wanted: Sequence[Wanted], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        blocks, last = [block for block, _ in wanted], vars(self).get("_last_read")
        # The last block is remembered, so that reading row after row decodes it once.
        found = [last[2]] if last and (blocks, list(columns)) == last[:2] else self._decode(blocks, columns)
        for rows, (block, chosen) in zip(found, wanted, strict=True):
            if chosen is not None or len(blocks) == 1:
                vars(self)["_last_read"] = [block], list(columns), rows
            yield rows if chosen is None else arrays.take_rows(rows, chosen)

    def _decode(self, blocks: Iterable[int], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for number, places in groupby(map(self.locate, blocks), lambda place: place[0]):
            part, own = self.parts[number], [block for _, block in places]
            for rows, block in zip(part.stored.batches(own, columns), own, strict=True):
                yield part.keep(block, rows)


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_DESCRIBED else f"{text[:_MOST_DESCRIBED]}... ({digest((text,))[:12]})"
