"""One harness for the promises, whatever the loader's settings."""

import json
from collections import Counter
from itertools import chain, islice, pairwise

import csv2wds


def loaders(source, ranks, state=None, **options):
    made = [csv2wds.Loader(source, rank=rank, world_size=ranks, row_ids=True, **options) for rank in range(ranks)]
    for loader in made if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def ids(batch, repeats=False):
    """The samples in a batch of `numbered` rows, whose values must be the ones that were written.

    A row is given by its number, and a window or a group by a tuple of those.
    """
    samples, rows, marks = batch["id"].tolist(), batch["__row__"].tolist(), batch["__repeat__"].tolist()
    flat, names = samples, list(batch["name"]) if "name" in batch else None
    if isinstance(samples[0], list):
        assert [window[0] for window in samples] == rows
        samples, flat, names = list(map(tuple, samples)), list(chain(*samples)), names and list(chain(*names))
    else:
        assert samples == rows
    assert names is None or names == [f"row {row}" for row in flat]
    if "__offsets__" in batch:
        edges = list(pairwise(batch["__offsets__"].tolist()))
        assert (edges[0][0], edges[-1][1]) == (0, len(rows))
        assert all(len(set(marks[start:stop])) == 1 for start, stop in edges)
        samples, marks = [tuple(rows[start:stop]) for start, stop in edges], [marks[start] for start, _ in edges]
    return [sample for sample, repeat in zip(samples, marks, strict=True) if repeats or not repeat]


def run(job, steps=None, read=ids):
    """So many steps, or the rest of the epoch, on every rank: for each rank, the new rows of each batch."""
    taken = [[read(batch) for batch in islice(loader, steps)] for loader in job]
    assert len({len(batches) for batches in taken}) == 1, "ranks took unequal steps"
    return taken


def state_of(job):
    states = [loader.state_dict() for loader in job]
    assert all(state == states[0] for state in states), "ranks disagree on the state"
    return states[0]


def seen(*runs):
    return Counter(row for taken in runs for batches in taken for batch in batches for row in batch)


def assert_once(rows, *runs):
    assert seen(*runs) == Counter(range(rows))
