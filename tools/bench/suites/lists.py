"""Vectors, histories and a large vocabulary. Of the peers, those that take a Python step for each row are left out."""

from dataclasses import replace

import numpy as np

import csv2wds
from tools.bench.contenders import (
    DUCKDB,
    HUGGING_FACE_STREAM,
    LANCE,
    OUR_CONVERT,
    OURS,
    POLARS,
    PYARROW_LOOP,
    VORTEX_LOOP,
)
from tools.bench.copies import place_for
from tools.bench.races import Bench, Convert, Figures
from tools.bench.rows import keys_of
from tools.bench.suites.scale import bare_torch_peak, loading_peak

_LOADERS = (OURS, PYARROW_LOOP, VORTEX_LOOP, HUGGING_FACE_STREAM, LANCE)


def run(bench: Bench) -> Figures:
    vectors, long = bench.catalog.vectors(), bench.catalog.histories(long=True)
    converts = {each.name: Convert(each, vectors) for each in (OUR_CONVERT, POLARS, DUCKDB)}
    figures = {"convert": bench.race_converts("Convert vectors", converts)}
    for corpus in (vectors, bench.catalog.histories()):
        loads = {each.name: bench.load(each, corpus) for each in _LOADERS}
        figures[corpus.name] = bench.race_loads(f"Load {corpus.name}", loads)
    once = {"long lists": Convert(OUR_CONVERT, long, keep=place_for(OURS, long))}
    peaks = {
        "convert": bench.race_converts("Convert once, for memory", once, laps=1)["long lists"]["peak"],
        "load": loading_peak(bench.load(OURS, long)) - bare_torch_peak(),
    }
    return {**figures, "users": _vocabulary(bench), "peaks": peaks}


def _vocabulary(bench: Bench) -> Figures:
    """The codes must be those that the same encoding makes of the CSV files."""
    users = bench.catalog.users()
    columns = {"numbers": list(users.numbers), "codes": csv2wds.Categorical(users.categories)}
    load = bench.load(OURS, users, options={"columns": columns})
    encoding = csv2wds.Loader(load.reading.url, 1, columns=columns).encoding
    keys = np.sort(np.concatenate([keys_of(encoding(table)) for table in users.tables()]))
    return bench.race_loads("Load ids", {"vocabulary": replace(load, source=keys), "hashed": bench.load(OURS, users)})
