"""What each corpus holds. All but the flights are generated from a fixed seed."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tools.bench.corpora import Corpus
from tools.flights import flights_zip

_FLIGHT_NUMBERS = (
    *("year", "month", "day", "dep_time", "sched_dep_time", "dep_delay", "arr_time", "sched_arr_time", "arr_delay"),
    *("flight", "air_time", "distance", "hour", "minute"),
)
FLIGHT_CATEGORIES = ("carrier", "tailnum", "origin", "dest")
CORPORA = ("flights", "clicks", "floats", "text")  # those on which the peers are measured


@dataclass(frozen=True)
class Catalog:
    folder: Path
    shrink: int = 1  # Each corpus has this many times fewer rows.

    def flights(self, copies: int = 10) -> Corpus:
        def write(folder: Path) -> None:
            with zipfile.ZipFile(flights_zip()) as archive:
                lines = archive.read("flights.csv").splitlines(keepends=True)
            data = b"".join(lines[:: self.shrink])
            for copy in range(copies):
                (folder / f"part-{copy:03d}.csv").write_bytes(data)

        return Corpus(self.folder / f"flights{copies}", _FLIGHT_NUMBERS).written(write)

    def small_files(self) -> Corpus:
        """The same rows as the flights, in 10,000 files."""
        flights, files = self.flights(), 10_000 // self.shrink

        def write(folder: Path) -> None:
            header, lines = flights.lines()
            for part in range(files):
                rows = lines[part * len(lines) // files : (part + 1) * len(lines) // files]
                (folder / f"part-{part:05d}.csv").write_bytes(b"".join([header, *rows]))

        return replace(flights, folder=self.folder / "small-files").written(write)

    def clicks(self) -> Corpus:
        """Counts, some missing, and identifiers in hexadecimal: a few are frequent, and most are rare."""
        numbers, categories = _names("count", 13), _names("id", 26)

        def table(rng: np.random.Generator, rows: int) -> pa.Table:
            counts = [
                pa.array(rng.lognormal(2, 2, rows).astype(np.int64), mask=rng.random(rows) < 0.1) for _ in numbers
            ]
            ids = []
            for values in np.geomspace(1_000, 10_000_000, len(categories)):
                popularity = (values ** rng.random(rows)).astype(np.uint32)  # Zipf's law
                digits = (popularity * np.uint32(0x9E3779B1) + rng.integers(1 << 32, dtype=np.uint32)).tobytes().hex()
                ids.append(pa.array(np.frombuffer(digits.encode(), "S8")).cast(pa.string()))
            return pa.table(counts + ids, names=numbers + categories)

        return self._generated(Corpus(self.folder / "clicks", numbers, categories), 500_000, table)

    def floats(self, columns: int = 1_000, rows: int = 24_000, *, narrow: bool = True) -> Corpus:
        names = _names("x", columns)

        def table(rng: np.random.Generator, rows: int) -> pa.Table:
            return pa.table(list(rng.normal(size=(columns, rows)).round(3)), names=names)

        return self._generated(Corpus(self.folder / f"floats{columns}", names, narrow=narrow), rows, table)

    def text(self, kilobytes: int = 1, rows: int = 150_000) -> Corpus:
        """A label, and made-up words that follow Zipf's law, with commas."""

        def table(rng: np.random.Generator, rows: int) -> pa.Table:
            letters = np.array(list("etaoinshrdlucmfwypvbgkqjxz"))
            words = np.array(["".join(rng.choice(letters, size)) for size in rng.integers(2, 10, 20_000)], object)
            words[::12] += ","
            lengths = rng.integers(75 * kilobytes, 225 * kilobytes, rows)
            texts = [" ".join(words[(len(words) ** rng.random(length)).astype(int)]) for length in lengths]
            return pa.table({"label": rng.integers(0, 10, rows), "text": texts})

        return self._generated(Corpus(self.folder / f"text{kilobytes}", ("label",), text="text"), rows, table)

    def vectors(self) -> Corpus:
        """Embeddings of unit length, with all the digits that a float32 needs."""

        def table(rng: np.random.Generator, rows: int) -> pa.Table:
            values = rng.normal(size=(rows, 384)).astype(np.float32)
            values /= np.linalg.norm(values, axis=1, keepdims=True)
            return pa.table({"id": np.arange(rows), "embedding": _cells(values.ravel(), np.full(rows, 384))})

        return self._generated(Corpus(self.folder / "vectors", ("embedding",), vector=384), 60_000, table)

    def histories(self, *, long: bool = False) -> Corpus:
        """A label, and ids that follow Zipf's law: 50 a row on average or, if `long`, from 1 to 100,000."""

        def table(rng: np.random.Generator, rows: int) -> pa.Table:
            lengths = rng.permutation(np.geomspace(1, 100_000, rows)) if long else rng.integers(1, 100, rows)
            lengths = lengths.astype(np.int64)
            ids = (1_000_000 ** rng.random(lengths.sum())).astype(np.int64) * 7919 % 1_000_003
            return pa.table({"label": rng.integers(0, 10, rows), "history": _cells(ids, lengths)})

        corpus = Corpus(self.folder / ("long-histories" if long else "histories"), ("label",), lists="history")
        return self._generated(corpus, 8_000 if long else 600_000, table)

    def users(self) -> Corpus:
        """Five million ids in hexadecimal, each in two rows, and in no order."""
        rows = 10_000_000 // self.shrink

        def write(folder: Path) -> None:
            rng = np.random.default_rng(0)
            digits = ((rng.permutation(rows) // 2).astype(np.uint32) * np.uint32(0x9E3779B1)).tobytes().hex()
            users = pc.binary_join_element_wise("u", pa.array(np.frombuffer(digits.encode(), "S8")).cast("string"), "")
            pyarrow.csv.write_csv(pa.table({"label": rng.integers(0, 10, rows), "user": users}), folder / "part-0.csv")

        return Corpus(self.folder / "users", ("label",), ("user",)).written(write)

    def sorted_labels(self) -> Corpus:
        def write(folder: Path) -> None:
            rng, rows = np.random.default_rng(0), 3_000_000 // self.shrink
            table = pa.table({"label": np.sort(rng.integers(0, 100, rows)), "x": rng.normal(size=rows).round(3)})
            pyarrow.csv.write_csv(table, folder / "part-0.csv")

        return Corpus(self.folder / "sorted", ("label", "x")).written(write)

    def _generated(self, corpus: Corpus, rows: int, table: Callable[[np.random.Generator, int], pa.Table]) -> Corpus:
        def write(folder: Path) -> None:
            options = pyarrow.csv.WriteOptions(quoting_style="needed" if corpus.text or corpus.types else "none")
            for part in range(4):
                made = table(np.random.default_rng(part), rows // self.shrink // 4)
                pyarrow.csv.write_csv(made, folder / f"part-{part}.csv", options)

        return corpus.written(write)


def _cells(items: np.ndarray, lengths: np.ndarray) -> pa.Array:
    """Lists, as Python prints them."""
    lists = pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)], pa.array(items).cast(pa.string()))
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")


def _names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(count))
