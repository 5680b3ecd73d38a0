"""The measured figures. Each function takes one suite's."""

from collections.abc import Iterator

from tools.bench.contenders import CONVERTERS, IN_MEMORY, LOADERS, PARSE, STORES
from tools.bench.races import Figures
from tools.bench.report.markdown import number, table

_SIZES = {
    "flights": "flights, 310 MB in 10 files",
    "large": "flights, 3.1 GB in 100 files",
    "small files": "flights, 310 MB in 10,000 files",
    "wide": "2,000 columns of floats, 610 MB",
    "long": "rows with 100 KB of text, 580 MB",
}


def setting(figures: Figures) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in figures["versions"].items())
    return f"Measured under Linux, on {figures['machine']} unless a table says otherwise. Versions: {versions}."


def load(figures: Figures) -> str:
    return "\n\n".join(_load_table(corpus, by_ranks) for corpus, by_ranks in figures.items())


def _load_table(corpus: str, by_ranks: Figures) -> str:
    cases = [(ranks, store) for ranks in by_ranks for store in STORES]
    columns = [
        _column({name: each[store]["rate"] / 1e3 for name, each in by_ranks[ranks].items() if store in each})
        for ranks, store in cases
    ]
    header = [store if ranks == "1" else f"{store}, {ranks} ranks" for ranks, store in cases]
    rows = [
        [each.name + " †" * bool(each.subset), *(cells.get(each.name, "") for cells in columns)] for each in LOADERS
    ]
    return table([f"{corpus}, thousand rows/s", *header], rows)


def delivery(figures: Figures) -> str:
    """Every case in which a loader did not give each row once, in equal steps."""

    def faults() -> Iterator[list[str]]:
        for corpus, by_ranks in figures.items():
            for ranks, race in by_ranks.items():
                for name, by_store in race.items():
                    found = {(e["rows"], e["dropped"], e["repeated"], tuple(e["steps"])) for e in by_store.values()}
                    for *counts, steps in sorted(found):
                        if any(counts[1:]) or len(set(steps)) > 1:
                            yield [name, corpus, ranks, *(f"{n:,}" for n in counts), " and ".join(map(str, steps))]

    if rows := list(faults()):
        header = ("", "corpus", "ranks", "rows", "dropped", "repeated", "steps")
        return f"Each loader gave every row once, in equal steps, but for these:\n\n{table(header, rows, labels=2)}"
    return "Each loader gave every row once, in equal steps."


def convert(figures: Figures) -> str:
    rates = [_column({name: each["rate"] / 1e6 for name, each in race.items()}) for race in figures.values()]
    speed, size = [], []
    for each in CONVERTERS:
        speed.append([each.name + " †" * bool(each.subset), *(cells[each.name] for cells in rates)])
        if each != PARSE:
            found = [race[each.name] for race in figures.values()]
            size.append([each.name, *(number(one["written"] / one["bytes"]) for one in found)])
    return f"{table(['MB of CSV/s', *figures], speed)}\n\n{table(['size ÷ the CSV', *figures], size)}"


def options(figures: Figures) -> str:
    loads = {
        "defaults": "the defaults",
        "workers": "`num_workers=2`",
        "features": "features: normalized numbers, and four `Categorical` columns",
        "batch 32": "batches of 32",
        "JSON rows": "stock webdataset with JSON rows †",
        "JSON rows, batch 32": "the same, with batches of 32 †",
    }
    converts = {"defaults": "the defaults", "no statistics": "value counts patched out", "shuffle": "`--shuffle`"}
    return "\n\n".join(
        table([job, unit], [[label, number(figures[job][name]["rate"] / scale)] for name, label in labels.items()])
        for job, unit, scale, labels in (("load", "thousand rows/s", 1e3, loads), ("convert", "MB/s", 1e6, converts))
    )


def kernels(figures: Figures) -> str:
    labels = {"compiled": "with kernels", "portable": "without", "0.1.0": "csv2wds 0.1.0"}
    rows = [
        [label, number(figures["load"][build]["rate"] / 1e3), number(figures["convert"][build]["rate"] / 1e6)]
        for build, label in labels.items()
    ]
    return table(["", "load, thousand rows/s", "convert, MB/s"], rows)


def scale(figures: Figures) -> str:
    converts, loads = figures["convert"], figures["load"]
    columns = {
        "convert, MB/s": {name: each["rate"] / 1e6 for name, each in converts.items()},
        "its memory, MB": {name: each["peak"] / 1e6 for name, each in converts.items()},
        "load, thousand rows/s": {name: each["rate"] / 1e3 for name, each in loads.items()},
        "its memory above bare torch, MB": {name: peak / 1e6 for name, peak in figures["loader peak"].items()},
        "first batch, ms": {name: seconds * 1e3 for name, seconds in figures["first batch"].items()},
    }
    labels = _SIZES | {delay: f"flights, 3.1 GB, over HTTP with {delay} added" for delay in ("0 ms", "30 ms")}
    rows = [
        [label, *(number(cells[name]) if name in cells else "" for cells in columns.values())]
        for name, label in labels.items()
    ]
    return table(["", *columns], rows)


def start(figures: Figures) -> str:
    plan, first, read = (number(figures[name] * 1e3) for name in ("plan", "start", "index read"))
    return (
        f"Opening and planning took {plan} ms, and the first batch came after {first} ms. "
        f"pyarrow reads the index alone in {read} ms."
    )


def _column(rates: dict[str, float]) -> dict[str, str]:
    """The fastest, limits aside, is in bold."""
    best = max((name for name in rates if name not in (IN_MEMORY.name, PARSE.name)), key=rates.__getitem__)
    return {name: f"**{number(rate)}**" if name == best else number(rate) for name, rate in rates.items()}
