"""csv2wds beside the fastest peer in each case."""

from collections.abc import Iterator
from typing import NamedTuple

from tools.bench.contenders import IN_MEMORY, OURS, PARSE, STORES
from tools.bench.races import Figures
from tools.bench.report.markdown import TIMES, table


class Margin(NamedTuple):
    corpus: str
    case: str
    ratio: float  # of csv2wds's rate to the peer's
    peer: str


def over_fastest_peer(race: Figures) -> tuple[float, str]:
    """The rate of csv2wds over that of the fastest peer, and that peer's name. Limits are no peers."""
    rates = {name: each["rate"] for name, each in race.items() if name not in (IN_MEMORY.name, PARSE.name)}
    ours, peer = rates.pop(OURS.name), max(rates, key=rates.__getitem__)
    return ours / rates[peer], peer


def case_name(store: str, ranks: str) -> str:
    return store if ranks == "1" else f"{store}, {ranks} ranks"


def load_margins(figures: Figures) -> Iterator[Margin]:
    for corpus, by_ranks in figures.items():
        for ranks, race in by_ranks.items():
            for store in STORES:
                at_store = {name: each[store] for name, each in race.items() if store in each}
                yield Margin(corpus, case_name(store, ranks), *over_fastest_peer(at_store))


def comparison(load: Figures, convert: Figures) -> str:
    """A table of every margin, and a list of those below 1."""
    margins = list(load_margins(load))
    margins += [Margin(corpus, "convert", *over_fastest_peer(race)) for corpus, race in convert.items()]
    cases = list(dict.fromkeys(each.case for each in margins))
    cells = {(each.corpus, each.case): f"{each.ratio:.2f}{TIMES}" for each in margins}
    lost: dict[tuple[str, str, str], list[str]] = {}
    for corpus, case, ratio, peer in margins:
        if ratio < 1:
            cells[corpus, case] = f"**{cells[corpus, case]}**"
            lost.setdefault(("converting" if case == "convert" else "loading", corpus, peer), []).append(case)
    rows = [[corpus, *(cells.get((corpus, case), "") for case in cases)] for corpus in load]
    losses = [
        f"- {job} {corpus}, to {peer}" + f" ({'; '.join(where)})" * (job == "loading")
        for (job, corpus, peer), where in lost.items()
    ]
    verdict = "\n".join(["It loses the cases in bold:\n", *losses]) if losses else "It loses none of these."
    return f"{table(['csv2wds ÷ the fastest peer', *cases], rows)}\n\n{verdict}"
