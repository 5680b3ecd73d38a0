"""Keeping the finished shards of a run that was stopped.

Each finished shard gets a note in the journal, which says what it was made from. A later run keeps the shards whose
notes still hold, reads them back to check them and to recover their statistics, and passes over the rows in them.
"""

import json
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from csv2wds.conversion.accounting import Ledger
from csv2wds.conversion.options import Recipe
from csv2wds.digests import digest
from csv2wds.ingest.input import Input
from csv2wds.records import from_json, to_json
from csv2wds.shards.commit import Destination
from csv2wds.shards.decode import Decoder
from csv2wds.shards.index import Block, Index
from csv2wds.shards.manifest import Shard, SourceRecord, shard_name
from csv2wds.shards.reader import BlockReader
from csv2wds.shards.row_digest import RowDigest
from csv2wds.shards.tar import END
from csv2wds.stats.statistics import Statistics
from csv2wds.storage.store import Damaged, NotFound
from csv2wds.threads import Pool

log = logging.getLogger("csv2wds")


@dataclass(frozen=True)
class ShardNote:
    shard: Shard
    blocks: list[list[int]]  # its entries in the index
    resumable: bool  # a run that began after this shard would cut the same blocks
    reading: str  # see `Input.reading`
    sources_seen: int  # It holds no row of a later source.
    lineage: str  # of those sources
    finished: list[SourceRecord]  # the sources that were read to their end since the note before

    @property
    def index(self) -> Index:
        return Index.of([Block(*block) for block in self.blocks])


def lineage(recipe: Recipe, sources: Sequence[SourceRecord]) -> list[str | None]:
    """Item n is a digest of the recipe and the first n sources, or None if one of them has no version to compare."""
    # In a shuffle or a sort, every shard depends on all sources.
    digests: list[str | None] = [digest((recipe, len(sources) if recipe.reorders else 0))]
    for source in sources:
        known = digests[-1] and source.version is not None
        digests.append(digest((digests[-1], source.url, source.size, source.version)) if known else None)
    return digests


def valid_notes(destination: Destination, digests: Sequence[str | None]) -> list[ShardNote]:
    """Return the notes, from the first shard on, of shards that were made from these sources by this recipe."""
    notes: list[ShardNote] = []
    for data in destination.notes():
        try:
            note = from_json(ShardNote, json.loads(data))
        except ValueError:
            break
        in_turn = note.shard.name == shard_name(destination.naming.first_shard + len(notes))
        if not in_turn or note.sources_seen >= len(digests) or digests[note.sources_seen] != note.lineage:
            break
        notes.append(note)
    return notes


class KeptShards:
    """The shards of earlier runs that one destination keeps. Making this deletes all else that those runs left."""

    def __init__(
        self,
        destination: Destination,
        notes: list[ShardNote],
        digests: Sequence[str | None],
        source: Input,
        schema: pa.Schema,
        recipe: Recipe,
        ledger: Ledger,
        pool: Pool,
    ) -> None:
        self.destination, self._digests, self._ledger, self._reading = destination, digests, ledger, source.reading
        self._require_unchanged = source.require_unchanged
        self._notes = notes = [note for note in notes if note.reading == source.reading]
        decoder = Decoder(recipe.shards.layout, schema, schema.names)
        while True:
            while notes and not notes[-1].resumable:
                notes.pop()
            self.statistics = Statistics(schema)
            # A source's version says nothing of the files that it names, so their rows are compared one by one.
            self._rows = RowDigest(schema) if recipe.files else None
            damaged = next((at for at, note in enumerate(notes) if not self._read_back(note, decoder, pool)), None)
            if damaged is None:
                break
            del notes[damaged:]
        destination.clear(keep=[note.shard.name for note in notes])
        if notes:
            log.warning("%s: keeping %d finished shards of an earlier run", destination.store.url, len(notes))
        self.rows_to_skip = sum(note.shard.rows for note in notes)
        self.rows_digest = self._rows.value() if self._rows else None
        self._sources_noted = sum(len(note.finished) for note in notes)
        self.shards = [(note.shard, note.index) for note in notes]
        self.next_key = destination.naming.first_key + self.rows_to_skip

    def skip_finished_sources(self) -> None:
        """Do not even read the sources whose rows are all in kept shards. Bad rows have to be found again."""
        for source in (source for note in self._notes for source in note.finished):
            if source.rows > self.rows_to_skip or source.quarantined or self.rows_digest:
                return
            self.rows_to_skip -= source.rows
            self._ledger.skip(source)

    def put_note(self, shard: Shard, blocks: list[Block], resumable: bool) -> None:
        """Let a later run keep a shard that this one has just finished."""
        current = self._ledger.current
        if self._digests and (seen := self._digests[current + 1]):
            # Else a rerun would keep rows of another version, if the file were put back as it was.
            self._require_unchanged(current)
            finished = self._ledger.sources[self._sources_noted : current]
            self._sources_noted += len(finished)
            note = ShardNote(shard, list(map(list, blocks)), resumable, self._reading, current + 1, seen, finished)
            self.destination.put_note(shard.name, json.dumps(to_json(note)).encode())

    def _read_back(self, note: ShardNote, decoder: Decoder, pool: Pool) -> bool:
        """Add a shard to the statistics, and return whether it is whole."""
        store = self.destination.store
        try:
            blocks = BlockReader(store, [note.shard], note.index).batches(range(len(note.blocks)), decoder)
            with closing(blocks):
                for rows, summary in pool.map(lambda rows: (rows, self.statistics.summarize(rows)), blocks):
                    self.statistics.add(summary)
                    if self._rows:
                        self._rows.add([rows])
            return store.read(note.shard.name, note.shard.bytes - len(END), len(END) + 1) == END
        except (Damaged, NotFound):  # Not an outage, which is no reason to throw work away.
            return False
