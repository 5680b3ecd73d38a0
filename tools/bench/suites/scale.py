"""Rate and memory as the data grows: in length, in number of files, in columns, and in bytes a row."""

from dataclasses import replace
from statistics import median

from tools.bench import trials
from tools.bench.contenders import OUR_CONVERT, OURS
from tools.bench.copies import copy_for, place_for
from tools.bench.corpora import Corpus
from tools.bench.latency import late_server
from tools.bench.processes import Interpreter
from tools.bench.races import Bench, Convert, Figures, Load
from tools.bench.rows import WrongRows, source_keys


def run(bench: Bench) -> Figures:
    catalog = bench.catalog
    flights = {"flights": catalog.flights(), "large": catalog.flights(100)}
    shapes = {"wide": catalog.floats(2_000, 48_000, narrow=False), "long": catalog.text(100, 6_000)}

    def converts(corpora: dict[str, Corpus]) -> dict[str, Convert]:
        return {name: Convert(OUR_CONVERT, each, keep=place_for(OURS, each)) for name, each in corpora.items()}

    converted = bench.race_converts("Convert", converts({**flights, "small files": catalog.small_files()}))
    converted |= bench.race_converts("Convert once, for memory", converts(shapes), laps=1)
    loads = {name: bench.load(OURS, corpus) for name, corpus in flights.items()}
    folder = copy_for(OURS, flights["large"])
    with late_server(folder, 0) as prompt, late_server(folder, 0.030) as late:
        served = {"0 ms": _at(loads["large"], prompt), "30 ms": _at(loads["large"], late)}
        loaded = bench.race_loads("Load", loads | served)
    bare = bare_torch_peak()
    peaks = {name: loading_peak(bench.load(OURS, each)) - bare for name, each in (flights | shapes).items()}
    print("The loader's peak above bare torch, in MB:", {name: peak // 10**6 for name, peak in peaks.items()})
    return {"convert": converted, "load": loaded, "loader peak": peaks, "first batch": _first_batches(bench, loads)}


def bare_torch_peak() -> int:
    with Interpreter("torch") as process:
        return process.start(trials.idle_peak).next()


def _at(load: Load, url: str) -> Load:
    return replace(load, reading=replace(load.reading, url=url))


def loading_peak(load: Load) -> int:
    with Interpreter(OURS.module) as process:
        rows, peak = process.start(trials.loading_peak, OURS, load.reading).next()
    if rows != len(source_keys(load.reading.corpus)):
        raise WrongRows(f"csv2wds gave {rows:,} rows of {load.reading.corpus.name}")
    return peak


def _first_batches(bench: Bench, loads: dict[str, Load]) -> dict[str, float]:
    """Each in a process of its own, with no warm-up: a job has only one first batch."""
    seconds: dict[str, list[float]] = {name: [] for name in loads}
    for _ in range(bench.laps):
        for name, load in loads.items():
            with Interpreter(OURS.module) as process:
                seconds[name].append(process.start(trials.first_batch, OURS, load.reading).next())
    medians = {name: median(each) for name, each in seconds.items()}
    print("The first batch, in ms:", {name: round(each * 1000) for name, each in medians.items()})
    return medians
