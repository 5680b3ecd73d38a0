"""Reads one tar from its start to its end, checks it, and divides its samples into blocks."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from csv2wds.conversion.indexing.columns import ColumnTotals, Survey
from csv2wds.errors import Error, escape
from csv2wds.hashing import checksum
from csv2wds.ingest.discovery import SourceFile
from csv2wds.shards import tar
from csv2wds.shards.index import Block
from csv2wds.shards.options import FILE_BLOCK_BYTES, MOST_FILE_BYTES, MOST_SAMPLES_IN_BLOCK
from csv2wds.shards.samples import JSON, KEY, TYPED_MEMBERS, BadSample, Sample, key_text, member_value, samples, shown
from csv2wds.storage.compression import compression_of

_READ_BYTES = 1 << 20
_KEYS_WATCHED = 200_000  # A tar whose members are out of order shows that early.
_LZ4_SIGNATURE = b"\x04\x22\x4d\x18"  # No reader of ours takes it, but the error can name its program.


@dataclass
class TarContents:
    blocks: list[Block] = field(default_factory=list)
    bytes: int = 0
    columns: ColumnTotals = field(default_factory=dict)
    passed_over: int = 0  # files that belong to no sample
    first_passed_over: str = ""

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)


class _StreamBuffer:
    """The part of a stream from `start` to `end`, which grows as later bytes are asked for."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._held = stream, bytearray()
        self.start = self.end = 0

    def read(self, at: int, size: int) -> bytes:
        if at + size > self.end:
            if at + size - self.start > MOST_FILE_BYTES + 2 * FILE_BLOCK_BYTES:
                raise BadSample(
                    f"the sample that ends at byte {at:,} takes over {MOST_FILE_BYTES >> 20} MiB, which is the most "
                    "that can be loaded. Write the tar again without it."
                )
            while at + size > self.end and (more := self._stream.read(_READ_BYTES)):
                self._held += more
                self.end += len(more)
        return bytes(self._held[at - self.start : at + size - self.start])

    def checksum(self, start: int, stop: int) -> int:
        with memoryview(self._held) as held, held[start - self.start : stop - self.start] as part:
            return checksum(part)

    def drop_before(self, at: int) -> None:
        del self._held[: at - self.start]
        self.start = at


def read_tar(file: SourceFile, as_bytes: Collection[str], on_block: Callable[[Block], None]) -> TarContents:
    """Members with the extensions in `as_bytes` are bytes, whatever they would be otherwise."""
    with file.blaming_changes(), file.store.open_listed(file.entry) as stream:
        buffer = _StreamBuffer(stream)
        start = buffer.read(0, tar.RECORD)
        try:
            contents = _TarReader(buffer, {JSON, *TYPED_MEMBERS} - set(as_bytes), on_block).read()
        except BadSample as error:
            raise Error(f"{file.name}: {error}") from None
        except tar.BadTar as error:
            if program := "lz4" if start.startswith(_LZ4_SIGNATURE) else compression_of(start):
                raise Error(
                    f"{file.name} is compressed, so a sample cannot be read without all before it. "
                    f"Unpack it with `{program} -d`, and index the plain tar."
                ) from None
            raise Error(f"{file.name} is cut short, damaged or not a tar: {error}. Copy or write it again.") from None
    file.require_unchanged()
    return contents


class _TarReader:
    def __init__(self, buffer: _StreamBuffer, typed: Collection[str], on_block: Callable[[Block], None]) -> None:
        self._buffer, self._typed, self._on_block = buffer, typed, on_block
        self._contents, self._survey = TarContents(), Survey()
        self._extensions_by_key: dict[bytes, tuple[str, ...]] = {}
        self._after_entries = 0
        self._start = self._stop = self._rows = 0  # of the block in progress

    def read(self) -> TarContents:
        for sample in samples(self._entries(), self._pass_over):
            self._require_whole(sample)
            self._survey.add(self._values(sample), sample.stop - sample.start)
            if self._rows and sample.stop - self._start > FILE_BLOCK_BYTES:
                self._end_block()
            self._start, self._stop = self._start if self._rows else sample.start, sample.stop
            self._rows += 1
            if self._rows == MOST_SAMPLES_IN_BLOCK or self._stop - self._start >= FILE_BLOCK_BYTES:
                self._end_block()
        self._end_block()
        self._require_only_zeros()
        self._contents.bytes, self._contents.columns = self._buffer.end, self._survey.totals()
        return self._contents

    def _entries(self) -> Iterator[tar.Entry]:
        for entry in tar.entries(self._buffer.read, check=True):
            self._after_entries = tar.padded(entry[3] + entry[4])
            yield entry
        # Before the last sample is handed on, since it may lack its end.
        if self._buffer.read(self._after_entries, len(tar.END)) != tar.END:
            raise tar.BadTar(f"it has no end marker after its last whole member, at byte {self._buffer.end:,}")

    def _pass_over(self, name: bytes) -> None:
        self._contents.passed_over += 1
        self._contents.first_passed_over = self._contents.first_passed_over or shown(name)

    def _require_whole(self, sample: Sample) -> None:
        """A key may come again with the same members. With others, one sample has been torn in two."""
        if (earlier := self._extensions_by_key.get(sample.key)) and sample.members.keys().isdisjoint(earlier):
            raise BadSample(
                f"the members of sample {shown(sample.key)} are not side by side, so each would be a sample by itself. "
                "Write the tar again, with `tar --sort=name`."
            )
        if len(self._extensions_by_key) < _KEYS_WATCHED:
            self._extensions_by_key[sample.key] = tuple(sample.members)

    def _values(self, sample: Sample) -> dict[str, Any]:
        """Return the key, and the value of each member, or None for one of bytes."""
        values: dict[str, Any] = dict.fromkeys(sample.members)
        for extension, (start, stop) in sample.members.items():
            if extension in self._typed:
                content = self._buffer.read(start, stop - start)
                try:
                    values[extension] = member_value(extension, content)
                except ValueError as wanted:
                    raise BadSample(
                        f"the .{extension} of sample {shown(sample.key)} is not {wanted}:\n"
                        f"  {escape(content[:200].decode(errors='backslashreplace'), 100)}\n"
                        f"Correct it, or pass --bytes {extension} to load those members as they are."
                    ) from None
        return values | {KEY: key_text(sample.key)}

    def _end_block(self) -> None:
        if self._rows:
            length = self._stop - self._start
            block = Block(0, self._start, length, self._rows, length, self._buffer.checksum(self._start, self._stop))
            self._contents.blocks.append(block)
            self._buffer.drop_before(self._stop)
            self._rows = 0
            self._on_block(block)

    def _require_only_zeros(self) -> None:
        at = self._after_entries
        while rest := self._buffer.read(at, _READ_BYTES):
            if rest.count(0) < len(rest):
                raise BadSample(
                    f"it goes on after its end marker at byte {self._after_entries:,}, and other readers stop there. "
                    "If it is several tars in a row, join them with `tar --concatenate`."
                )
            self._buffer.drop_before(at := at + len(rest))
