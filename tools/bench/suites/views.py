"""What views cost on the flights: in time, in bytes fetched, in the shuffle's quality and in memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import csv2wds
from tools.bench.contenders import OUR_CONVERT, OURS, Contender, Reading, views
from tools.bench.copies import copy_for, place_for
from tools.bench.corpora import Corpus, building
from tools.bench.processes import Interpreter
from tools.bench.races import Bench, Convert, Figures, Load
from tools.bench.rows import Keys, WrongRows, batch_of, check, keys_of
from tools.bench.suites.scale import bare_torch_peak
from tools.proxy import Proxy

_VIEWS = Contender("csv2wds", "views", "load")
_IN_MEMORY = Contender("in memory", "views", "windows_in_memory")
_TIME = "time_hour"
_RANKS = (1, 3)
_WINDOWS_AT_ONCE = 4096


def run(bench: Bench) -> Figures:
    flights = bench.catalog.flights()
    converts = {
        "plain": Convert(OUR_CONVERT, flights, keep=place_for(OURS, flights)),
        "sorted": Convert(OUR_CONVERT, flights, {"sort_by": _TIME}, keep=place_for(OURS, flights, sort_by=_TIME)),
    }
    figures = {"convert": bench.race_converts("Convert the flights", converts)}
    plain, by_time = bench.load(OURS, flights).reading, copy_for(OURS, flights, sort_by=_TIME)
    table = pa.concat_tables(flights.tables())
    in_order = table.sort_by(_TIME)
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(bench.scratch / "views-cache")):
        figures["load"] = bench.race_loads("Load views of the flights", _row_views(plain, table))
        figures["scan"] = _first_scan(bench, plain, table)
        windows = Load(_VIEWS, replace(plain, options={"view": "windows"}), _window_keys(flights))
        entries = {"csv2wds": windows, "in memory": replace(windows, contender=_IN_MEMORY)}
        figures["windows"] = bench.race_loads(f"Load windows of {views.WINDOW} rows", entries)
        figures |= _traffic(replace(plain, url=bench.stores.url(by_time, "HTTP")), by_time, in_order)
        figures["variance"] = [_variance_ratio(by_time, in_order, ranks) for ranks in _RANKS]
        figures["peaks"] = _peaks(bench, plain, by_time, in_order)
    print({name: figures[name] for name in ("scan", "fetched", "requests to reopen", "variance", "peaks")})
    return figures


def _row_views(plain: Reading, table: pa.Table) -> dict[str, Load]:
    """A fold and a balanced pass are draws, so their row numbers are checked here, and their values in the race."""
    keys, rows = keys_of(batch_of(table, plain.corpus)), len(table)
    readings = {name: replace(plain, options={"view": name}) for name in ("plain", "filter", "fold", "balance")}
    fold, balanced = (_row_numbers(views.loader_for(readings[name], row_ids=True)) for name in ("fold", "balance"))
    sizes = [pc.value_counts(each[views.CLASSES]).field(1).to_pylist() for each in (table, table.take(balanced))]
    if any(len(np.unique(each)) < len(each) for each in (fold, balanced)) or abs(len(fold) - 0.8 * rows) > 1:
        raise WrongRows("a fold or a balanced pass repeats rows, or the fold has the wrong size")
    if sizes[1] != [min(sizes[0])] * len(sizes[0]):
        raise WrongRows(f"a balanced pass has classes of {sizes[1]} rows, out of {sizes[0]}")
    return {
        "plain": Load(_VIEWS, readings["plain"]),
        "a filter that keeps half": Load(_VIEWS, readings["filter"], np.sort(keys[_in_half(table)])),
        "a fold": Load(_VIEWS, readings["fold"], np.sort(keys[fold])),
        "`balance`": Load(_VIEWS, readings["balance"], np.sort(keys[balanced])),
    }


def _in_half(table: pa.Table) -> np.ndarray:
    column, _, limit = views.HALF.split()
    return table[column].to_numpy() < int(limit)


def _row_numbers(loader: csv2wds.Loader) -> np.ndarray:
    return np.concatenate([batch["__row__"] for batch in loader])


def _first_scan(bench: Bench, plain: Reading, table: pa.Table) -> Figures:
    cache = bench.scratch / "first-scans"
    with Interpreter(_VIEWS.module, XDG_CACHE_HOME=str(cache)) as process:
        process.start(views.first_scans, plain, str(cache)).next()
        scans, epochs, kept = zip(*(process.next() for _ in range(2 * bench.laps + 1)), strict=True)
    if set(kept) != {_in_half(table).sum()}:
        raise WrongRows(f"a filter kept {kept[0]:,} rows")
    return {"first": median(scans), "epoch": median(epochs)}


def _window_keys(corpus: Corpus) -> Keys:
    path = corpus.folder / f"windows-of-{views.WINDOW}" / "sorted.npy"
    if not path.exists():
        windows = views.all_windows(corpus)
        parts = (windows[at : at + _WINDOWS_AT_ONCE] for at in range(0, len(windows), _WINDOWS_AT_ONCE))
        keys = np.concatenate([keys_of({"numbers": part.reshape(len(part), -1)}) for part in parts])
        with building(path.parent) as folder:
            np.save(folder / path.name, np.sort(keys))
    return np.load(path, mmap_mode="r")


def _traffic(remote: Reading, folder: Path, table: pa.Table) -> Figures:
    """All bytes that the server sent, from opening the sorted flights with an empty cache to the end of an epoch."""
    size, keys = sum(file.stat().st_size for file in folder.iterdir()), keys_of(batch_of(table, remote.corpus))
    columns, tenth = {"numbers": list(remote.corpus.numbers)}, table[_TIME][len(table) // 10]
    condition, fetched = f"{_TIME} < {tenth.as_py().isoformat()}", {"windows": [], "groups": []}

    @contextmanager
    def watched(name: str) -> Iterator[Proxy]:
        with Proxy(remote.url) as proxy, mock.patch.dict(os.environ, XDG_CACHE_HOME=str(remote.scratch / name)):
            yield proxy

    def share(proxy: Proxy) -> float:
        return sum(request.bytes for request in proxy.log) / size

    with watched("filter") as proxy:
        loader = csv2wds.Loader(csv2wds.Dataset(proxy.url).filter(condition), remote.batch_size, columns=columns)
        check(np.concatenate(list(map(keys_of, loader))), np.sort(keys[pc.less(table[_TIME], tenth).to_numpy()]))
        of_filter, before = share(proxy), len(proxy.log)
        csv2wds.Loader(csv2wds.Dataset(proxy.url).filter(condition), remote.batch_size, columns=columns)
        reopening = sum(request.path.endswith(".tar") for request in proxy.log[before:])
    for kind, shares in fetched.items():
        for ranks in _RANKS:
            with watched(f"{kind}-{ranks}") as proxy:
                reading = replace(
                    remote, url=proxy.url, options={"view": kind}, batch_size=1024 if kind == "windows" else 4
                )
                job = [views.loader_for(reading, rank=rank, world_size=ranks, row_ids=True) for rank in range(ranks)]
                rows = np.sort(np.concatenate([_checked(batch, keys) for loader in job for batch in loader]))
                shares.append(share(proxy))
            if not np.array_equal(rows, np.arange(len(table) - (views.WINDOW - 1) * (kind == "windows"))):
                raise WrongRows(f"an epoch of {kind} on {ranks} ranks lost or repeated samples")
    return {"fetched": {"filter": of_filter, **fetched}, "requests to reopen": reopening}


def _checked(batch: dict, keys: Keys) -> np.ndarray:
    """Return a batch's row numbers, after checking its rows, or the last row of each window, against the source."""
    rows, numbers = batch["__row__"].numpy(), batch["numbers"]
    found, ahead = (numbers[:, -1], views.WINDOW - 1) if numbers.ndim == 3 else (numbers, 0)
    if not np.array_equal(keys_of({"numbers": found}), keys[rows + ahead]):
        raise WrongRows("a window or a group has other rows than its number says")
    return rows


def _variance_ratio(folder: Path, table: pa.Table, ranks: int) -> float:
    """The variance of a batch's mean time, over that in a perfect shuffle, on the flights sorted by time."""
    size, means = 1024, []
    first_times = pc.cast(table[_TIME], pa.timestamp("us", "UTC")).cast(pa.int64()).to_numpy()[: 1 - views.WINDOW]
    view, columns = (
        views.VIEWS["windows"](csv2wds.Dataset(folder)),
        {"t": csv2wds.Numeric(_TIME, dtype="float64", rows=0)},
    )
    for rank in range(ranks):
        loader = csv2wds.Loader(view, size, columns=columns, output="numpy", rank=rank, world_size=ranks)
        for _ in range(5):
            means += [batch["t"].mean() for batch in loader if len(batch["t"]) == size]
    return float(np.var(means) / (first_times.var() / size))


def _peaks(bench: Bench, plain: Reading, by_time: Path, in_order: pa.Table) -> Figures:
    """The peak above bare torch, with an empty cache. The larger dataset is ten copies, of which none shares a key."""
    large = place_for(OURS, plain.corpus, tenfold=True)
    if not large.exists():
        with building(large) as folder:
            csv2wds.convert(_later_copies(in_order), folder)
    bare, peaks = bare_torch_peak(), {}
    for name in ("filter", "balance", "windows", "groups"):
        for folder in (by_time, large):
            reading = replace(
                plain, url=str(folder), options={"view": name}, batch_size=4 if name == "groups" else 1024
            )
            with Interpreter(_VIEWS.module, XDG_CACHE_HOME=str(bench.scratch / "peaks")) as process:
                is_whole, peak = process.start(views.loading_peak, reading).next()
            if not is_whole:
                raise WrongRows(f"an epoch of {name} had the wrong number of steps")
            peaks.setdefault(name, []).append(peak - bare)
    return peaks


def _later_copies(table: pa.Table) -> Iterator[pa.Table]:
    for copy in range(10):
        later = pc.add(table[_TIME], pa.scalar(copy * 400 * 86_400, pa.duration("s")))
        yield table.set_column(table.schema.get_field_index(_TIME), _TIME, later)
