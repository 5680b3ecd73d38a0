"""What each option costs on the flights, the shuffle's quality, and the command's imports."""

import subprocess
import sys
from dataclasses import replace

import numpy as np

import csv2wds
from tools.bench.contenders import OUR_CONVERT, OURS, WEBDATASET_JSON
from tools.bench.copies import copy_for, place_for
from tools.bench.corpora import Corpus
from tools.bench.generators import FLIGHT_CATEGORIES
from tools.bench.races import Bench, Convert, Figures, Load
from tools.bench.rows import keys_of

_HEAVY = ("torch", "pandas", "pyarrow")


def run(bench: Bench) -> Figures:
    flights = bench.catalog.flights()
    converts = {
        "defaults": Convert(OUR_CONVERT, flights, keep=place_for(OURS, flights)),
        "no statistics": Convert(replace(OUR_CONVERT, entry="without_statistics"), flights),
        "shuffle": Convert(OUR_CONVERT, flights, {"shuffle": True}, keep=place_for(OURS, flights, shuffle=True)),
    }
    figures = {"convert": bench.race_converts("Convert the flights", converts, laps=2 * bench.laps + 1)}
    loads = {
        "defaults": bench.load(OURS, flights),
        "workers": bench.load(OURS, flights, options={"num_workers": 2}),
        "features": _features(bench, flights),
        "batch 32": bench.load(OURS, flights, batch_size=32),
        "JSON rows": bench.load(WEBDATASET_JSON, flights),
        "JSON rows, batch 32": bench.load(WEBDATASET_JSON, flights, batch_size=32),
    }
    figures["load"] = bench.race_loads("Load the flights", loads)
    return {**figures, "variance": _variance_ratio(bench), "help imports": _help_imports()}


def _features(bench: Bench, flights: Corpus) -> Load:
    """Its rows must be those that the same encoding makes of the CSV files, as it would when serving."""
    columns = {
        "numbers": csv2wds.Numeric(flights.numbers, normalize=True, fill="mean"),
        "codes": csv2wds.Categorical(FLIGHT_CATEGORIES),
    }
    load = bench.load(OURS, flights, options={"columns": columns})
    encoding = csv2wds.Loader(load.reading.url, 1, columns=columns).encoding
    keys = np.concatenate([keys_of(encoding(table)) for table in flights.tables()])
    return replace(load, source=np.sort(keys))


def _variance_ratio(bench: Bench) -> float:
    """The variance of a batch's mean label, over that in a perfect shuffle, on data sorted by label."""
    url, size, ranks = copy_for(OURS, bench.catalog.sorted_labels()), 1024, 3
    labels, means = csv2wds.Dataset(url).to_arrow(["label"])["label"].to_numpy(), []
    for rank in range(ranks):
        loader = csv2wds.Loader(url, size, columns=["label"], output="numpy", rank=rank, world_size=ranks)
        for _ in range(5):
            means += [batch["label"].mean() for batch in loader if len(batch["label"]) == size]
    ratio = float(np.var(means) / (labels.var() / size))
    print(f"The variance of a batch's mean is {ratio:.2f} times a perfect shuffle's")
    return ratio


def _help_imports() -> list[str]:
    command = [sys.executable, "-X", "importtime", "-m", "csv2wds", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    if "csv2wds" not in imported:
        raise RuntimeError(f"This is not a list of imports:\n{log}")
    return [name for name in _HEAVY if name in imported]
