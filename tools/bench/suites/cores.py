"""How converting gains from cores. Each process is bound to as many as it has threads."""

from dataclasses import replace

from tools.bench.contenders import OUR_CONVERT, cores
from tools.bench.races import Bench, Convert, Figures

_BOUND = replace(OUR_CONVERT, entry="on_cores")


def run(bench: Bench) -> Figures:
    """corpus -> cores. It is empty on a machine with fewer than 4."""
    counts = [count for count in (2, 4, 8, 16) if count <= cores()]
    if len(counts) < 2:
        return {}
    corpora = {"flights": bench.catalog.flights(30), "clicks": bench.catalog.clicks()}
    return {
        name: bench.race_converts(
            f"Convert {name}, by cores", {str(count): Convert(_BOUND, corpus, {"count": count}) for count in counts}
        )
        for name, corpus in corpora.items()
    }
