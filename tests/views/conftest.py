import numpy as np
import pandas as pd
import pytest

import csv2wds
from csv2wds.plan import order
from tests.support.data import numbered


def keyed(rows):
    """`numbered` rows with keys that are adjacent but not sorted, from 1 to 90 rows long, and a column with gaps."""
    frame, rng = numbered(rows), np.random.default_rng(0)
    keys = np.repeat(rng.permutation(2000), rng.choice([1, 2, 3, 7, 20, 90], 2000))[:rows]
    gappy = pd.array(frame.id % 7, "Int64")
    gappy[frame.id % 5 == 0] = pd.NA
    rare = np.select([frame.id % 17 == 3, frame.id % 4 == 0], ["rare", "some"], "most")
    return frame.assign(key=keys, user=[f"u{key}" for key in keys], gappy=gappy, kind=rare)


@pytest.fixture(scope="session")
def frame():
    """Shared between tests: do not change it."""
    return keyed(600)


@pytest.fixture(scope="session")
def stored(frame, tmp_path_factory):
    """Gives some of the rows of `frame` as a dataset."""
    made = {}

    def make(block_rows=37, layout="blocks", start=0, stop=600):
        if (key := (block_rows, layout, start, stop)) not in made:
            options = {"block_rows": block_rows, "shard_rows": 250, "layout": layout}
            made[key] = csv2wds.convert(frame[start:stop], tmp_path_factory.mktemp("views"), **options).url
        return csv2wds.Dataset(made[key])

    return make


@pytest.fixture
def _small_buffers(monkeypatch):
    monkeypatch.setattr(order, "_BUFFER_BLOCKS", 2)
    monkeypatch.setattr(order, "_UNSHUFFLED_BUFFER_BLOCKS", 3)
