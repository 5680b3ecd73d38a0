"""Files of about 100 KB, which are not decoded: packing, indexing and loading them, beside webdataset and litData."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import csv2wds
from tools.bench import pictures as trials
from tools.bench.contenders import STORES, Contender, cores
from tools.bench.corpora import building
from tools.bench.environments import interpreter_for
from tools.bench.pictures import Pictures, Reading
from tools.bench.processes import Process
from tools.bench.races import Bench, Figures, announce, blaming, summary
from tools.bench.rows import Keys, check
from tools.bench.suites.scale import bare_torch_peak

_COUNT, _SIZE = 4000, 100_000
_LARGE_COUNT, _LARGE_SIZE, _LARGE_BATCH = 16, 50_000_000, 2

LOAD, CONVERT, INDEX = (Contender("csv2wds", "our_files", entry) for entry in ("load", "convert", "index"))
STOCK_LOAD = Contender("webdataset", "stock_files", "load")
LITDATA_LOAD = Contender("litData", "lightning_files", "load", exact=False, stores=("disk", "S3"))
SHARD_WRITER = Contender("ShardWriter", "stock_files", "convert")
SYNCED_WRITER = Contender("ShardWriter and fsync", "stock_files", "convert_and_sync")
ONE_PASS = Contender("one pass of webdataset", "stock_files", "one_pass")


def run(bench: Bench) -> Figures:
    folder, shrink = bench.catalog.folder, bench.catalog.shrink
    pictures = Pictures.made(folder / "pictures", max(400, _COUNT // shrink), _SIZE)
    large = Pictures.made(folder / "large-pictures", _LARGE_COUNT, _LARGE_SIZE // shrink)
    keys = pictures.keys()
    copies = {each: _copy(bench, each, pictures) for each in (LOAD, STOCK_LOAD, LITDATA_LOAD)}
    outputs = folder / "converted"
    try:
        converting = dict.fromkeys((CONVERT, SHARD_WRITER, SYNCED_WRITER), pictures)
        figures = {"convert": _race_jobs(bench, "Convert files", converting, outputs, len(keys))}
        for each, loader in ((CONVERT, LOAD), (SHARD_WRITER, STOCK_LOAD), (SYNCED_WRITER, STOCK_LOAD)):
            _check(bench, loader, _reading(bench, outputs / each.name), keys)
        shutil.rmtree(outputs)
        indexing = dict.fromkeys((INDEX, ONE_PASS), copies[STOCK_LOAD])
        figures["index"] = _race_jobs(bench, "Index tars", indexing, outputs, len(keys))
        indexed = Reading(f"{outputs / INDEX.name}#tars={copies[STOCK_LOAD]}", (), bench.scratch)
        _check(bench, LOAD, indexed, keys)
        figures["load"] = {store: _race_loads(bench, store, copies, keys) for store in STORES}
        figures["peaks"] = {
            "100 KB": _peaks(bench, pictures, outputs / "small", Reading.batch_size),
            "50 MB": _peaks(bench, large, outputs / "large", _LARGE_BATCH),
        }
    finally:
        shutil.rmtree(outputs, ignore_errors=True)
    return {**figures, "variance": _variance_ratio(copies[LOAD])}


def _copy(bench: Bench, loader: Contender, pictures: Pictures) -> Path:
    """Write a contender's own copy once, and keep it."""
    if not (folder := pictures.folder.with_name(f"pictures-{loader.file}")).exists():
        with building(folder) as partial, bench.fork(loader) as process:
            process.start(trials.job_peak, replace(loader, entry="convert"), pictures, partial).next()
    return folder


def _reading(bench: Bench, folder: Path, store: str = "disk", workers: int = 0) -> Reading:
    names = tuple(sorted(path.name for path in folder.glob("*.tar")))
    endpoint = bench.stores.s3 if store == "S3" else None
    return Reading(bench.stores.url(folder, store), names, bench.scratch, endpoint, workers)


def _check(bench: Bench, loader: Contender, reading: Reading, keys: Keys) -> None:
    with blaming(reading.url), bench.fork(loader) as process:
        check(process.start(trials.epochs, loader, reading).next(), keys)


def _race_jobs(bench: Bench, title: str, sources: Mapping[Contender, object], outputs: Path, count: int) -> Figures:
    with ExitStack() as stack:
        processes = {each.name: stack.enter_context(bench.fork(each)) for each in sources}
        for each, source in sources.items():
            with blaming(each.name):
                processes[each.name].start(trials.jobs, each, source, outputs / each.name, count).next()
        return _laps(bench, title, processes)


def _race_loads(bench: Bench, store: str, copies: Mapping[Contender, Path], keys: Keys) -> Figures:
    """Each peer tries an epoch in one process and one with a worker for each core, and races in the faster way."""
    with ExitStack() as stack:
        processes, verdicts = {}, {}
        for loader in (each for each in copies if store in each.stores):
            tried = {}
            for workers in (0,) if loader == LOAD else (0, cores()):
                name = f"{loader.name}, {workers} workers" if workers else loader.name
                process = stack.enter_context(bench.fork(loader))
                process.start(trials.epochs, loader, _reading(bench, copies[loader], store, workers))
                with blaming(name):
                    verdicts[name] = check(process.next(), keys, exact=loader.exact)
                    tried[process.next().seconds] = name, process
            processes.update([tried[min(tried)]])
        figures = _laps(bench, f"Load files from {store}", processes, warm_up=store == "disk")
    return {name: each | asdict(verdicts[name]) for name, each in figures.items()}


def _laps(bench: Bench, title: str, processes: Mapping[str, Process], *, warm_up: bool = False) -> Figures:
    """A virtual machine takes back idle memory, and a very short lap pays for that unless it follows a `warm_up`."""
    rounds: dict[str, list[trials.Lap]] = {name: [] for name in processes}
    for _ in range(bench.laps):
        for name, process in processes.items():
            with blaming(name):
                rounds[name].append([process.next() for _ in range(1 + warm_up)][-1])
    figures = {name: summary(laps) for name, laps in rounds.items()}
    announce(title, figures, "samples/s", 1)
    return figures


def _peaks(bench: Bench, pictures: Pictures, folder: Path, batch_size: int) -> Figures:
    """Each job has a new interpreter."""
    peaks, shards = {}, folder / "shards"
    for each, source, dest in ((CONVERT, pictures, shards), (INDEX, shards, folder / "index")):
        with interpreter_for(each) as process:
            peaks[each.entry] = process.start(trials.job_peak, each, source, dest).next()
    with interpreter_for(LOAD) as process:
        reading = Reading(str(shards), (), bench.scratch, batch_size=batch_size)
        keys, peak = process.start(trials.loading_peak, LOAD, reading).next()
    peaks["load"] = peak - bare_torch_peak()
    check(keys, pictures.keys())
    print(
        f"Peak memory on {pictures.folder.name}:",
        ", ".join(f"{job} {peak / 1e6:,.0f} MB" for job, peak in peaks.items()),
    )
    return peaks


def _variance_ratio(folder: Path) -> float:
    """The variance of a batch's mean label, over that in a perfect shuffle."""
    labels, means, size, ranks = csv2wds.Dataset(folder).to_arrow(["label"])["label"].to_numpy(), [], 64, 3
    for rank in range(ranks):
        loader = csv2wds.Loader(folder, size, columns=["label"], output="numpy", rank=rank, world_size=ranks)
        for epoch in range(5):
            loader.set_epoch(epoch)
            means += [batch["label"].mean() for batch in loader if len(batch["label"]) == size]
    ratio = float(np.var(means) / (labels.var() / size))
    print(f"The variance of a batch's mean is {ratio:.2f} times a perfect shuffle's")
    return ratio
