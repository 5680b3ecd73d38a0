"""Tables and numbers, as the docs spell them."""

from collections.abc import Iterable, Sequence

TIMES = "\N{MULTIPLICATION SIGN}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 1) -> str:
    """The columns after the first so many hold numbers, and are set to the right."""
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def number(value: float) -> str:
    """Three significant digits: the rest is noise."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"
