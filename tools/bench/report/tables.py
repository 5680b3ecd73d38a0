"""The measured figures. Each function takes one suite's."""

from collections.abc import Iterator

from tools.bench.contenders import CONVERTERS, IN_MEMORY, LOADERS, PARSE, STORES
from tools.bench.races import Figures
from tools.bench.report.comparison import case_name
from tools.bench.report.markdown import TIMES, number, table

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
    header = [case_name(store, ranks) for ranks, store in cases]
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


def kernels(figures: Figures) -> str:
    rows = [
        [label, *(_relative(figures[job], "0.1.0")[build] for job in ("load", "convert"))]
        for build, label in {"compiled": "with kernels", "portable": "without"}.items()
    ]
    gil = f"With kernels, {figures['GIL']:.0%} of a conversion's CPU time holds the GIL."
    return f"{table(['rate ÷ that of csv2wds 0.1.0', 'load', 'convert'], rows)}\n\n{gil}"


def scale(figures: Figures) -> str:
    converts, loads = figures["convert"], figures["load"]
    columns = {
        "convert, rate": _relative(converts, "flights"),
        "its memory, MB": {name: number(each["peak"] / 1e6) for name, each in converts.items()},
        "load, rate": _relative(loads, "flights"),
        "its memory above bare torch, MB": {name: number(peak / 1e6) for name, peak in figures["loader peak"].items()},
        "first batch, ms": {name: number(seconds * 1e3) for name, seconds in figures["first batch"].items()},
    }
    labels = _SIZES | {delay: f"flights, 3.1 GB, over HTTP with {delay} added" for delay in ("0 ms", "30 ms")}
    rows = [[label, *(cells.get(name, "") for cells in columns.values())] for name, label in labels.items()]
    return table(["", *columns], rows)


def start(figures: Figures) -> str:
    plan, first, read = (number(figures[name] * 1e3) for name in ("plan", "start", "index read"))
    return (
        f"Opening and planning took {plan} ms, and the first batch came after {first} ms. "
        f"pyarrow reads the index alone in {read} ms."
    )


def _relative(race: Figures, base: str) -> dict[str, str]:
    return {name: f"{each['rate'] / race[base]['rate']:.2f}{TIMES}" for name, each in race.items()}


def _column(rates: dict[str, float]) -> dict[str, str]:
    """The fastest, limits aside, is in bold."""
    best = max((name for name in rates if name not in (IN_MEMORY.name, PARSE.name)), key=rates.__getitem__)
    return {name: f"**{number(rate)}**" if name == best else number(rate) for name, rate in rates.items()}
