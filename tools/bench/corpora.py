"""The data sets, as folders of CSV files. Each is written once and then kept."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """A folder that takes its name only once it is complete, so that an interrupted run leaves no half."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)


@dataclass(frozen=True)
class Corpus:
    """CSV files, and the columns that a training loop takes from them."""

    folder: Path
    numbers: tuple[str, ...]
    categories: tuple[str, ...] = ()
    text: str | None = None
    narrow: bool = False  # Every loader's copy holds the numbers as float32.
    vector: int | None = None  # Its one column of numbers holds vectors of this length.
    lists: str | None = None  # a column of lists of integers

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories, *filter(None, [self.text, self.lists])]

    @property
    def types(self) -> dict[str, str]:
        """Those that cannot be guessed, as `--type` spells them."""
        vectors = dict.fromkeys(self.numbers, f"float32[{self.vector}]") if self.vector else {}
        return vectors | ({self.lists: "int64[]"} if self.lists else {})

    @property
    def csv(self) -> Path:
        return self.folder / "csv"

    @property
    def files(self) -> list[Path]:
        return sorted(self.csv.iterdir())

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def tables(self) -> Iterator[pa.Table]:
        """Each file, parsed by pyarrow alone."""
        for table in map(pyarrow.csv.read_csv, self.files):
            for name in self.types:
                items = pc.split_pattern(pc.utf8_trim(table[name], "[]"), ", ")
                kind = pa.list_(pa.float32(), self.vector) if self.vector else pa.list_(pa.int64())
                table = table.set_column(table.column_names.index(name), name, items.cast(kind))
            yield table

    def stored_table(self) -> pa.Table:
        """All rows, for a loader that keeps the columns as they came."""
        table = pa.concat_tables(self.tables())
        return table.cast(pa.schema(dict.fromkeys(table.column_names, pa.float32()))) if self.narrow else table

    def written(self, write: Callable[[Path], object]) -> Self:
        if not self.csv.exists():
            print(f"Writing the CSV files of {self.name}", flush=True)
            with building(self.csv) as folder:
                write(folder)
        return self

    def head(self, rows: int) -> Self:
        """The first rows, or all if there are fewer, in two files."""

        def write(folder: Path) -> None:
            header, lines = self.lines(rows)
            for part, half in enumerate((lines[: len(lines) // 2], lines[len(lines) // 2 :])):
                (folder / f"part-{part}.csv").write_bytes(b"".join([header, *half]))

        return replace(self, folder=self.folder.with_name(f"{self.name}-{rows}")).written(write)

    def warm_up(self) -> Self:
        """The first rows, in each of two files. Hugging Face fails on files for which it guesses different types."""

        def write(folder: Path) -> None:
            header, lines = self.lines(100)
            for part in range(2):
                (folder / f"part-{part}.csv").write_bytes(b"".join([header, *lines]))

        return replace(self, folder=self.folder.with_name(f"{self.name}-warm-up")).written(write)

    def lines(self, most: int | None = None) -> tuple[bytes, list[bytes]]:
        """The header and the rows. No corpus has a line break inside a cell."""
        header, lines = b"", []
        for path in self.files:
            with path.open("rb") as file:
                header = file.readline()
                lines += islice(file, None if most is None else most - len(lines))
        return header, lines
