"""Types, layouts, views, stores, workers, resumes and kernels keep the promises together, as they do one by one.

Each seed draws one case. To try more than CI does, set CSV2WDS_SEEDS, as in `CSV2WDS_SEEDS=100:3000`.
"""

import operator
import os
import random
from collections import Counter, namedtuple
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain, groupby, pairwise

import pytest

from csv2wds import Dataset, Encoding, Error, kernels
from csv2wds.plan import order
from tests.support.oracle import (
    IN_JSON,
    LAYOUTS,
    NUMBERS,
    TIMES,
    Column,
    as_python,
    draw_feature,
    draw_rows,
    plain_entry,
    write_dataset,
)
from tests.support.promises import loaders, run, state_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

SEEDS = range(*map(int, os.environ.get("CSV2WDS_SEEDS", "0:27").split(":")))
COMPILED = kernels.COMPILED
COMPARISONS = {">=": operator.ge, "<": operator.lt, "!=": operator.ne}

Part = namedtuple("Part", "rows layout source block_rows")  # one stored dataset
Step = namedtuple("Step", "new values")  # one batch: the samples that are no repeats, and all that it holds


def draw_columns(rng, items):
    """An id, a key, a class, and columns of any shape, whose types are among `items`."""
    columns = [
        Column("id", "int64"),
        Column("key", rng.choice([item for item in items if item not in ("bool", "int8", "uint8")])),
        Column("class", rng.choice([item for item in ("uint8", "int64", "bool", "string") if item in items])),
    ]
    for number in range(rng.randint(2, 5)):
        item, length = rng.choice([*items, "string"]), rng.choice([None, None, 0, 3])
        if length and (item not in NUMBERS or items is IN_JSON):
            length = 0
        if rng.random() < 0.15:
            item, length = "bytes", None
        columns.append(Column(f"c{number}", item, length, rng.choice([0, 0, 0.1, 0.5])))
    return columns


def draw_parts(rng, columns, layouts):
    """Rows, cut into one dataset for each layout."""
    rows, parts = draw_rows(rng, columns, rng.randint(80, 130)), []
    edges = [0, *([rng.randint(35, len(rows) - 35)] * (len(layouts) - 1)), len(rows)]
    for layout, (start, stop) in zip(layouts, pairwise(edges), strict=True):
        source = rng.choice(["arrow", "csv", "files"])
        if layout != "tars" and source != "arrow":  # An empty cell is a missing value. An empty file is not.
            for row in rows[start:stop]:
                row.update({name: None for name in row if row[name] in ("", b"" if source == "csv" else "")})
        parts.append(Part(rows[start:stop], layout, source, rng.choice([6, 11, 37, 200])))
    return parts


def draw_condition(rng, columns, rows):
    """A condition that at least half of the rows meet, and those rows."""
    while True:
        column = rng.choice([each for each in columns if each.length is None and each.name != "class"])
        name, value, sign = column.name, rng.choice(rows)[column.name], rng.choice([*COMPARISONS, "not in"])
        present = [row for row in rows if row[name] is not None]
        text = "'" + column.spell(value) + "'" if column.item == "string" else column.spell(value)
        if value is None or column.item == "bytes":
            condition, kept = f"{name} is not missing", present
        elif sign == "not in":
            condition, kept = f"{name} not in ({text})", [row for row in present if row[name] != value]
        else:
            condition, kept = f"{name} {sign} {text}", [row for row in present if COMPARISONS[sign](row[name], value)]
        if 2 * len(kept) >= len(rows):
            return condition, kept


def narrow(rng, view, columns, rows, how):
    """The manual does not say which rows a draw keeps, so those are taken from the view, and then checked."""
    if how == "filter":
        condition, kept = draw_condition(rng, columns, rows)
        return view.filter(condition), kept
    options = {"by": "key" if how.endswith("by key") else None, "seed": rng.randrange(100)}
    sides = [view.sample(0.75, **options)] if how.startswith("sample") else view.fold(1, of=4, **options)
    drawn = [side.to_arrow(["id"])["id"].to_pylist() for side in sides]
    kept = [row for row in rows if row["id"] in drawn[0]]
    assert [row["id"] for row in kept] == drawn[0]
    assert len(sides) == 1 or sorted(chain(*drawn)) == [row["id"] for row in rows]
    if options["by"]:
        keys = {row["key"] for row in kept}
        assert kept == [row for row in rows if row["key"] in keys]
    else:
        assert abs(len(kept) - 0.75 * len(rows)) <= 2
    return (sides[0], kept) if len(kept) >= 20 else (view, rows)


def in_samples(view, rows, kind, window):
    """The view with samples of this kind, and the rows of each."""
    if kind == "rows":
        return view, [[row] for row in rows]
    keys = [list(group) for _, group in groupby(rows, operator.itemgetter("key"))]
    if kind == "groups":
        return view.groups("key"), keys
    length, stride, by = window
    runs = keys if by else [rows]
    samples = [each[at : at + length] for each in runs for at in range(0, len(each) - length + 1, stride)]
    return view.windows(length, stride=stride, by=by), samples


@dataclass
class Case:
    """All that a seed decides before any data is stored."""

    seed: int

    def __post_init__(self):
        rng = random.Random(self.seed)
        # These three take turns, so that every 27 seeds have every combination of them.
        self.layout = LAYOUTS[self.seed % 3]
        self.kind = ["rows", "windows", "groups"][self.seed // 3 % 3]
        self.store = ["disk", "http", "s3"][self.seed // 9 % 3]
        self.compiled, self.small_buffers = rng.random() < 0.5, rng.random() < 0.7
        self.epoch = rng.choice(["pass", "pass", "pass", "steps", "resample", "mix", "mix"])
        self.window = rng.choice([1, 2, 5, 13]), rng.choice([1, 1, 3, 15]), rng.choice([None, "key"])
        self.balance = self.kind == "rows" and rng.choice([None, None, "even", "shares"])
        self.tail = rng.choice([None, "pad_last", "drop_last"])
        self.weights = [rng.choice([1, 3]), rng.choice([1, 0.5])] if self.epoch == "mix" else [1]
        self.columns = draw_columns(rng, IN_JSON if self.layout == "tars" else [*NUMBERS, *TIMES, "string"])
        self.sources, self.narrowings = [], []
        for number in range(len(self.weights)):
            first = rng.choice(LAYOUTS[: 2 + (self.layout == "tars")]) if number else self.layout
            joined = [rng.choice(["tars"] if first == "tars" else LAYOUTS[:2])] * (rng.random() < 0.4)
            self.sources.append(draw_parts(rng, self.columns, [first, *joined]))
            ways = ["filter", "filter", "sample", "sample by key", "fold", "fold by key"]
            self.narrowings.append(rng.choices(ways, k=rng.choice([0, 1, 1, 2])))
        self.options = {
            "output": rng.choice(["torch", "torch", "numpy", "arrow", "pandas"]),
            "shuffle": self.epoch == "resample" or rng.random() < 0.8,
            "seed": rng.randrange(100),
            "resample": self.epoch == "resample",
            "steps_per_epoch": None if self.epoch == "pass" else rng.choice([3, 14]),
            **({self.tail: True} if self.tail else {}),
        }
        self.as_table = self.options["output"] in ("arrow", "pandas")
        self.jobs = [{"ranks": rng.randint(1, 3), "batch_size": rng.choice([1, 4, 9, 9, 16, 25])} for _ in range(3)]
        if rng.random() < 0.3:
            rng.choice(self.jobs).update(ranks=rng.randint(1, 2), num_workers=2)
        self.stops = rng.random(), rng.random()


class Copy:
    """A case's datasets in one store, as they are written and read with or without the kernels."""

    def __init__(self, case, folder, compiled, publish, monkeypatch):
        self.case, self.folder, self.compiled, self.monkeypatch = case, folder, compiled, monkeypatch
        self.use()
        rng, self.views, self.rows, self.samples = random.Random(case.seed), [], [], {}
        stored = [[row for part in parts for row in part.rows] for parts in case.sources]
        for source, (parts, narrowings) in enumerate(zip(case.sources, case.narrowings, strict=True)):
            datasets = []
            for number, part in enumerate(parts):
                write_dataset(folder / f"{source}-{number}", case.columns, *part)
                datasets.append(publish(folder / f"{source}-{number}" / "dataset"))
            view, rows = Dataset(datasets), stored[source]
            for how in narrowings:
                view, rows = narrow(rng, view, case.columns, rows, how)
            view, samples = in_samples(view, rows, case.kind, case.window)
            self.views.append(view)
            self.rows.append(rows)
            self.samples |= {(source, sample[0]["id"]): sample for sample in samples}
        loaded = rng.sample(case.columns, len(case.columns) - rng.randrange(4))
        self.entries = {column.name: self.draw_entry(rng, column) for column in loaded}
        self.expected = cache(lambda name, source, row: self.entries[name].expected(stored[source][row][name]))
        classes = sorted({row["class"] for rows in self.rows for row in rows})
        self.shares = dict(zip(classes, (3, 1, 0) if case.balance == "shares" else (1, 1, 1), strict=False))

    def use(self):
        """Each copy scans for itself, though the two have one fingerprint."""
        self.monkeypatch.setattr(kernels, "COMPILED", COMPILED and self.compiled)
        self.monkeypatch.setenv("XDG_CACHE_HOME", str(self.folder / "cache"))

    def draw_entry(self, rng, column):
        if column.item == "bytes" or rng.random() < 0.5:
            return plain_entry(column, self.case.as_table)
        parts = [None, -1, slice(self.case.window[0] // 2, None), slice(None, None, 2)]
        return draw_feature(rng, column, self.rows, rng.choice(parts[: 4 if self.is_windows else 1]))

    @property
    def is_windows(self):
        return self.case.kind == "windows"

    def job(self, settings, state=None, encoding=None):
        self.use()
        case, columns = self.case, encoding or {name: entry.feature for name, entry in self.entries.items()}
        source = dict(zip(self.views, case.weights, strict=True)) if case.epoch == "mix" else self.views[0]
        balance = {"even": "class", "shares": ("class", self.shares)}.get(case.balance)
        return loaders(source, state=state, columns=columns, balance=balance, **settings, **case.options)

    def run(self, job, share=1):
        """Take this share of the steps that are left. The rest of an epoch must be as long as the loaders said."""
        steps = int(job[0].steps_left * share)
        taken = run(job, None if share == 1 else steps, lambda batch: self.read(batch, job[0].batch_size))
        assert len(taken[0]) == steps
        return taken

    def read(self, batch, batch_size):
        """Check every value in a batch against the rows that were written."""
        case, values = self.case, as_python(batch)
        as_table, ids = case.as_table, values["__row__"]
        starts = range(len(ids))
        if case.kind == "groups":
            starts = sorted(set(values["__offsets__"]) - {len(ids)})
        sources = values["__source__"] if case.epoch == "mix" else [0] * len(ids)
        names = [(sources[at], ids[at]) for at in starts]
        samples = [self.samples[name] for name in names]
        rows = list(chain(*samples))
        is_full = case.tail or case.epoch in ("resample", "mix")
        assert len(samples) == batch_size if is_full else 0 < len(samples) <= batch_size
        if case.kind == "groups":
            offsets = [0, *accumulate(map(len, samples))]
            of_rows = [start for start, stop in pairwise(offsets) for _ in range(start, stop)]
            assert values["__offsets__"] == (of_rows if as_table else offsets)
            assert ids == [row["id"] for row in rows]
            for name in {"__repeat__", "__source__"} & set(values):
                assert values[name] == [values[name][start] for start in of_rows]
        for name, entry in self.entries.items():
            part = getattr(entry.feature, "rows", None)
            cells = [[self.expected(name, each[0], row["id"]) for row in self.samples[each]] for each in names]
            cells = [[each[part]] if isinstance(part, int) else each[part or slice(None)] for each in cells]
            has_axis = self.is_windows and not isinstance(part, int) and (as_table or not entry.is_ragged)
            assert values[name] == (cells if has_axis else list(chain(*cells))), entry
        return Step([name for name, at in zip(names, starts, strict=True) if not values["__repeat__"][at]], values)

    def check_tables(self):
        """A view has the same samples when it is read as a table."""
        self.use()
        names = [column.name for column in self.case.columns]
        for source, view in enumerate(self.views):
            samples = [rows for (of, _), rows in self.samples.items() if of == source]
            cells = {name: [[row[name] for row in rows] for rows in samples] for name in names}
            if self.case.kind == "rows":
                cells = {name: list(chain(*each)) for name, each in cells.items()}
            assert len(view) == len(samples)
            assert as_python(view.to_arrow(names)) == cells

    def pass_by_class(self, source=0):
        """How many samples of each class a pass has."""
        sizes = Counter(rows[0]["class"] for (of, _), rows in self.samples.items() if of == source)
        if not self.case.balance:
            return sizes
        shares = {name: share for name, share in self.shares.items() if share}
        scale = min(sizes[name] / share for name, share in shares.items())
        return Counter({name: max(1, round(scale * share)) for name, share in shares.items()})

    def check_epoch(self, settings, *runs):
        """These runs are one epoch, the last of which had these settings."""
        case = self.case
        seen = Counter(name for taken in runs for steps in taken for step in steps for name in step.new)
        by_class, wanted = Counter(self.samples[name][0]["class"] for name in seen.elements()), self.pass_by_class()
        if case.epoch == "pass":
            assert set(seen.values()) <= {1} and by_class <= wanted
            dropped = wanted.total() - seen.total()
            assert dropped < settings["ranks"] * settings["batch_size"] if case.tail == "drop_last" else not dropped
        elif case.balance:
            assert all(self.shares[name] for name in by_class)
        elif case.epoch == "mix" or (case.epoch == "steps" and case.tail != "drop_last"):
            for source in range(len(self.views)):  # No sample comes again before all have come.
                times = [seen[name] for name in self.samples if name[0] == source]
                assert max(times) - min(times) <= 1
        if case.epoch == "mix":
            for step in (step for taken in runs for steps in taken for step in steps):
                share = len(step.new) * case.weights[0] / sum(case.weights)
                assert abs(sum(source == 0 for source, _ in step.new) - share) < 1


@pytest.fixture
def publish(request, serve):
    """Gives a function that opens a folder's dataset from a store."""

    def through(store, folder):
        if store != "s3":
            return Dataset(serve(folder) if store == "http" else folder)
        s3 = request.getfixturevalue("any_s3")
        for path in folder.iterdir():
            key = f"{s3.prefix}/{folder.parent.name}/{path.name}"
            s3.client.put_object(Bucket=s3.bucket, Key=key, Body=path.read_bytes())
        return Dataset(f"{s3.url}/{folder.parent.name}", s3.options)

    return through


@pytest.mark.parametrize("seed", SEEDS)
def test_any_combination_gives_equal_steps_the_right_samples_and_exact_resumes(seed, publish, tmp_path, monkeypatch):
    case = Case(seed)
    if case.small_buffers:
        monkeypatch.setattr(order, "_BUFFER_BLOCKS", 2)
        monkeypatch.setattr(order, "_UNSHUFFLED_BUFFER_BLOCKS", 3)
    one = Copy(case, tmp_path / "one", case.compiled, lambda folder: publish(case.store, folder), monkeypatch)
    other = Copy(case, tmp_path / "other", not case.compiled, Dataset, monkeypatch)
    one.check_tables()
    first, second, third = case.jobs
    if not all(map(len, one.views)):
        with pytest.raises(Error, match="is empty"):
            one.job(first)
        return
    if case.balance and any({row["class"] for row in rows} != set(one.shares) for rows in one.rows):
        case.balance = None  # A view has lost a class, which is an error.
    samples = one.pass_by_class().total()
    if case.tail == "drop_last":  # A step must fit into a pass.
        for job in case.jobs:
            job["ranks"] = min(job["ranks"], samples)
            job["batch_size"] = min(job["batch_size"], samples // job["ranks"])

    job = other.job(first)
    steps = samples / (first["ranks"] * first["batch_size"])
    assert len(job[0]) == (
        case.options["steps_per_epoch"] or (steps // 1 if case.tail == "drop_last" else -(-steps // 1))
    )
    whole = other.run(job)
    other.check_epoch(first, whole)

    # The other store and the other kernels give the same batches, and so does a resume with the same settings.
    job = one.job(first)
    head, state = one.run(job, case.stops[0]), state_of(job)
    rest = one.run(one.job(first, state))
    assert [before + after for before, after in zip(head, rest, strict=True)] == whole

    # One rank can stand in for all.
    if first["ranks"] > 1 and "num_workers" not in first:
        alone = {
            "ranks": 1,
            "canonical_ranks": first["ranks"],
            "global_batch_size": first["ranks"] * first["batch_size"],
        }
        (replayed,) = other.run(other.job(alone))
        assert [step.new for step in replayed] == [
            [name for step in steps for name in step.new] for steps in zip(*whole, strict=True)
        ]

    # Resumes on other ranks, workers and batch sizes end the epoch. A state or an encoding is good for either copy.
    job = other.job(second, state, Encoding.from_json(job[0].encoding.to_json()))
    middle = other.run(job, case.stops[1])
    job = one.job(third, state_of(job))
    one.check_epoch(third, head, middle, one.run(job))
    assert state_of(job)["epoch"] == 1
