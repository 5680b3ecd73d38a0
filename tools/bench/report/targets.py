"""What csv2wds sets out to reach, and whether it did. Each function takes one suite's figures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from tools.bench.contenders import DUCKDB, HUGGING_FACE, IN_MEMORY, OURS, POLARS, SHARD_WRITER
from tools.bench.races import Figures
from tools.bench.report.comparison import load_margins, over_fastest_peer
from tools.bench.report.markdown import TIMES, number, table

_MOST_MEGABYTES = 600


@dataclass(frozen=True)
class Target:
    claim: str
    goal: str
    measured: str
    met: bool

    @classmethod
    def at_least(cls, claim: str, goal: float, value: float, unit: str = TIMES) -> Self:
        return cls(claim, f"≥ {goal:g}{unit}", f"{number(value)}{unit}", value >= goal)

    @classmethod
    def at_most(cls, claim: str, goal: float, value: float, unit: str = TIMES) -> Self:
        return cls(claim, f"≤ {goal:g}{unit}", f"{number(value)}{unit}", value <= goal)


def _load(figures: Figures) -> Iterator[Target]:
    for corpus, by_ranks in figures.items():
        margins = {each.case: each.ratio for each in load_margins({corpus: by_ranks})}
        worst = min(margins.pop(case) for case in list(margins) if case.startswith("disk"))
        goal = 2 if corpus in ("flights", "clicks") else 1.5
        yield Target.at_least(f"load {corpus} from disk ÷ the fastest peer, the worse of 1 and 2 ranks", goal, worst)
        if corpus == "flights":
            disk = {name: each["disk"]["rate"] for name, each in by_ranks["1"].items()}
            yield Target.at_least(
                f"load flights from disk ÷ {IN_MEMORY.name}", 1, disk[OURS.name] / disk[IN_MEMORY.name]
            )
        case, worst = min(margins.items(), key=lambda item: item[1])
        yield Target.at_least(f"load {corpus} over a network ÷ the fastest peer, at worst ({case})", 1, worst)


def _convert(figures: Figures) -> Iterator[Target]:
    for corpus, race in figures.items():
        ours, fastest = race[OURS.name], max(race[peer.name]["rate"] for peer in (POLARS, DUCKDB, HUGGING_FACE))
        claim = f"convert {corpus} ÷ the fastest of Polars, DuckDB and Hugging Face"
        yield Target.at_least(claim, 2 if corpus == "flights" else 1.25, ours["rate"] / fastest)
        if corpus == "flights":
            slow = race[SHARD_WRITER.name]["rate"]
            yield Target.at_least(f"convert flights ÷ {SHARD_WRITER.name}", 50, ours["rate"] / slow)
            yield Target.at_most("size of the flights' shards ÷ the CSV", 0.25, ours["written"] / ours["bytes"])


def _lists(figures: Figures) -> Iterator[Target]:
    for claim, race in (
        ("load vectors of 384 floats", figures["vectors"]),
        ("load histories of about 50 ids", figures["histories"]),
        ("convert CSV with such vectors", figures["convert"]),
    ):
        ratio, peer = over_fastest_peer(race)
        yield Target.at_least(f"{claim} ÷ the fastest peer ({peer})", 1.5, ratio)
    rates = _rates(figures["users"])
    yield Target.at_least(
        "load ids with a vocabulary of 5 million ÷ hashed", 0.5, rates["vocabulary"] / rates["hashed"]
    )
    for job, peak in figures["peaks"].items():
        yield Target.at_most(f"{job}: memory on lists of up to 100,000 items", _MOST_MEGABYTES, peak / 1e6, " MB")


def _files(figures: Figures) -> Iterator[Target]:
    for store, race in figures["load"].items():
        (ratio, peer), ours = over_fastest_peer(race), race[OURS.name]["rate"]
        claim = f"load from {store} ({number(ours)} files/s) ÷ the fastest peer ({peer})"
        yield Target.at_least(claim, 1.5, ratio)
    for job, goal in (("convert", 1.5), ("index", 1)):
        ours = (rates := _rates(figures[job])).pop(OURS.name)
        for peer, rate in rates.items():
            yield Target.at_least(f"{job} ({number(ours)} files/s) ÷ {peer}", goal, ours / rate)
    claim = "variance of a batch's mean label ÷ a perfect shuffle's, on files sorted by class and 3 ranks"
    yield Target.at_most(claim, 2, figures["variance"])
    for size, most in (("100 KB", _MOST_MEGABYTES), ("50 MB", 2 * _MOST_MEGABYTES)):
        for job, peak in figures["peaks"][size].items():
            yield Target.at_most(f"{job}: memory on files of {size}", most, peak / 1e6, " MB")


def _kernels(figures: Figures) -> Iterator[Target]:
    for job in ("load", "convert"):
        rates = _rates(figures[job])
        yield Target.at_least(f"{job} flights without kernels ÷ 0.1.0", 0.5, rates["portable"] / rates["0.1.0"])
    yield Target.at_most(
        "share of the CPU time that holds the GIL, converting the flights", 5, 100 * figures["GIL"], "%"
    )


def _cores(figures: Figures) -> Iterator[Target]:
    for corpus, race in figures.items():
        if "16" in (rates := _rates(race)):
            claim = f"convert {corpus} on 16 cores ({rates['16'] / 1e6:,.0f} MB/s) ÷ on 2"
            yield Target.at_least(claim, 5, rates["16"] / rates["2"])


def _options(figures: Figures) -> Iterator[Target]:
    load, convert = _rates(figures["load"]), _rates(figures["convert"])
    yield Target.at_least("load ÷ stock webdataset with JSON rows †", 100, load["defaults"] / load["JSON rows"])
    yield Target.at_least("the same, with batches of 32 for both", 50, load["batch 32"] / load["JSON rows, batch 32"])
    yield Target.at_least("load with `num_workers=2` ÷ with threads", 0.6, load["workers"] / load["defaults"])
    yield Target.at_least(
        "load normalized numbers and four `Categorical` columns ÷ plain numbers",
        0.7,
        load["features"] / load["defaults"],
    )
    yield Target.at_most("time to convert ÷ without value counts", 1.25, convert["no statistics"] / convert["defaults"])
    yield Target.at_most("time to convert with `--shuffle` ÷ without", 3, convert["defaults"] / convert["shuffle"])
    claim = "variance of a batch's mean label ÷ a perfect shuffle's, on 3 million sorted rows and 3 ranks"
    yield Target.at_most(claim, 2, figures["variance"])
    heavy = figures["help imports"]
    yield Target("`csv2wds --help` imports torch, pandas or pyarrow", "none", ", ".join(heavy) or "none", not heavy)


def _views(figures: Figures) -> Iterator[Target]:
    seconds = {name: each["seconds"] for name, each in figures["load"].items()}
    for name in ("a filter that keeps half", "a fold", "`balance`"):
        yield Target.at_most(f"time for an epoch of {name} ÷ a plain epoch", 1.25, seconds[name] / seconds["plain"])
    scan = figures["scan"]
    yield Target.at_most(
        "the first scan for a filter on one column ÷ a plain epoch", 0.5, scan["first"] / scan["epoch"]
    )
    yield Target.at_most("requests for blocks on a second open", 0, figures["requests to reopen"], "")
    fetched = figures["fetched"]
    claim = "bytes fetched for a filter that keeps a tenth of a sorted column, scan included ÷ the dataset"
    yield Target.at_most(claim, 0.15, fetched["filter"])
    windows = _rates(figures["windows"])
    claim = "windows of 24 rows a second ÷ gathering them from a matrix in memory"
    yield Target.at_least(claim, 0.7, windows["csv2wds"] / windows["in memory"])
    for kind in ("windows", "groups"):
        claim = f"bytes fetched in an epoch of {kind}, any scan included ÷ the dataset, the worse of 1 and 3 ranks"
        yield Target.at_most(claim, 1.2, max(fetched[kind]))
    claim = "variance of a batch's mean, over windows of sorted data ÷ a perfect shuffle's, the worse of 1 and 3 ranks"
    yield Target.at_most(claim, 2, max(figures["variance"]))
    convert = _rates(figures["convert"])
    yield Target.at_most("time to convert with `--sort-by` ÷ without", 4, convert["plain"] / convert["sorted"])
    for name, (small, large) in figures["peaks"].items():
        yield Target.at_most(f"{name}: memory at ten times the data ÷ on the flights", 1.2, large / small)
        yield Target.at_most(f"{name}: memory at ten times the data", _MOST_MEGABYTES, large / 1e6, " MB")


def _scale(figures: Figures) -> Iterator[Target]:
    load, convert = _rates(figures["load"]), _rates(figures["convert"])
    converting = {name: each["peak"] for name, each in figures["convert"].items()}
    for job, rates, peaks in (("convert", convert, converting), ("load", load, figures["loader peak"])):
        yield Target.at_least(f"{job}: rate on 3.1 GB ÷ on 310 MB", 0.8, rates["large"] / rates["flights"])
        yield Target.at_most(f"{job}: memory on 3.1 GB ÷ on 310 MB", 1.2, peaks["large"] / peaks["flights"])
        for label, names in (
            ("the flights", ("flights", "large")),
            ("2,000 columns", ("wide",)),
            ("100 KB rows", ("long",)),
        ):
            peak = max(peaks[name] for name in names)
            yield Target.at_most(f"{job}: memory on {label}", _MOST_MEGABYTES, peak / 1e6, " MB")
    seconds = {name: each["seconds"] for name, each in figures["convert"].items()}
    yield Target.at_most("time to convert 10,000 files ÷ 10 files", 3, seconds["small files"] / seconds["flights"])
    yield Target.at_least("rate with 30 ms added to each request ÷ with none", 0.7, load["30 ms"] / load["0 ms"])
    for name, size in (("flights", "310 MB"), ("large", "3.1 GB")):
        share = 100 * figures["first batch"][name] / figures["load"][name]["seconds"]
        yield Target.at_most(f"time to the first batch ÷ an epoch, on {size}", 5, share, "%")


def _cluster(figures: Figures) -> Iterator[Target]:
    plain, start = figures["plain"], figures["plan"] / figures["index read"]
    yield Target.at_most("rank 700 of 1,024: time to open and plan an epoch ÷ pyarrow's read of the index", 10, start)
    yield Target.at_most(
        "its peak memory above bare torch, up to the first batch", 500, figures["start peak"] / 1e6, " MB"
    )
    yield Target.at_most("its state, after three resumes on other rank counts", 1000, figures["state"] / 1e3, " KB")
    yield Target.at_most("requests before the first batch, besides blocks", 3, figures["other requests"], "")
    yield Target.at_most("listings among them", 0, figures["listings"], "")
    yield Target.at_most("bytes fetched by 8 ranks in an epoch ÷ the dataset", 1.1, plain["fetched"] / plain["size"])
    yield Target.at_least("mean request after `convert --shuffle`", 1, figures["shuffled"]["mean request"] / 1e6, " MB")


def _soak(figures: Figures) -> Iterator[Target]:
    epochs, exact, peaks = figures["epochs"], figures["exact"], figures["peaks"]
    claim = f"exact epochs, with {figures['failed']:,} of {figures['requests']:,} requests failing"
    yield Target(claim, f"all {epochs}", str(exact), exact == epochs)
    yield Target.at_most("peak memory after the last epoch ÷ after the second", 1.1, peaks[-1] / peaks[1])


_BY_SUITE = {
    "load": _load,
    "convert": _convert,
    "lists": _lists,
    "views": _views,
    "files": _files,
    "options": _options,
    "kernels": _kernels,
    "cores": _cores,
    "scale": _scale,
    "cluster": _cluster,
    "soak": _soak,
}


def targets(results: Mapping[str, Figures]) -> list[Target]:
    return [target for suite, judge in _BY_SUITE.items() if suite in results for target in judge(results[suite])]


def measured_table(suite: str, figures: Figures) -> str:
    """The docs give what was measured. Only the benchmark's output compares it with the goals."""
    return table(("", "measured"), [(each.claim, each.measured) for each in _BY_SUITE[suite](figures)])


def print_targets(results: Mapping[str, Figures]) -> None:
    print()
    for target in targets(results):
        print(f"{'met' if target.met else 'MISSED':<7}{target.measured:>9}  {target.goal:<10} {target.claim}")


def _rates(race: Mapping[str, Figures]) -> dict[str, float]:
    return {name: each["rate"] for name, each in race.items()}
