"""How rows are packed into blocks and shards."""

from dataclasses import dataclass
from typing import Self

from csv2wds.errors import UsageError, one_of, whole_number
from csv2wds.shards.tar import END
from csv2wds.sizes import parse_size

LAYOUTS = ("blocks", "rows")
TARS = "tars"  # the layout of tars that others wrote, and that we have only indexed
FILE_BLOCK_BYTES, MOST_SAMPLES_IN_BLOCK = 2 << 20, 1024
MOST_FILE_BYTES = 512 << 20  # A file is held in memory whole, and a few times over while it is packed or loaded.
MOST_BLOCK_ROWS = 1 << 24


@dataclass(frozen=True)
class ShardOptions:
    layout: str = "blocks"
    shard_size: int | None = 128 << 20  # exactly one of this and `shard_rows` is set
    shard_rows: int | None = None
    block_rows: int | None = None
    members: tuple[tuple[str, str], ...] = ()  # as --member gives them: an extension, and its column

    @classmethod
    def parse(
        cls,
        layout: str | None = None,
        shard_size: int | str | None = None,
        shard_rows: int | None = None,
        block_rows: int | None = None,
    ) -> Self:
        one_of("layout", layout := layout or cls.layout, LAYOUTS)
        if block_rows is not None and (block_rows := whole_number("block_rows", block_rows, 1)) > MOST_BLOCK_ROWS:
            raise UsageError(f"block_rows must be at most {MOST_BLOCK_ROWS:,}, not {block_rows:,}.")
        if shard_rows is None:
            size = cls.shard_size if shard_size is None else parse_size("shard_size", shard_size, least=4096)
            return cls(layout, size, None, block_rows)
        if shard_size is not None:
            raise UsageError("--shard-size and --shard-rows both say how big a shard is. Give one of them.")
        return cls(layout, None, whole_number("shard_rows", shard_rows, 1), block_rows)

    def has_room(self, rows: int, size: int, block_size: int) -> bool:
        """Whether a shard that holds so many rows and bytes takes one more block. Blocks are cut to fit its rows."""
        return rows != self.shard_rows and (self.shard_size is None or size + block_size + len(END) <= self.shard_size)

    def block_limits(self, columns: int, *, has_files: bool = False) -> tuple[int, int]:
        """Return the most rows and the most decoded bytes that a block may hold."""
        if self.block_rows:
            return self.block_rows, 64 << 20
        # At 2 MiB, the 64 blocks of a good shuffle fit in memory and a request's cost is small beside the decode.
        # Opening a block costs time for each column, so wide ones grow to keep about 1,024 rows.
        # Narrow tables get 1 MiB: they reach it only with long text, of which a loader holds several copies.
        rows, decoded = 16_384, 1 << 20 if columns <= 8 else min(max(2 << 20, 8192 * columns), 16 << 20)
        decoded = max(decoded, FILE_BLOCK_BYTES * has_files)
        if self.layout == "rows":  # Each row takes 1 KiB of tar or more.
            rows = min(MOST_SAMPLES_IN_BLOCK, max(1, (self.shard_size or 1 << 30) // 8192))
        return rows, min(decoded, self.shard_size or decoded)
