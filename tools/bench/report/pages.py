"""Rewrites what stands between `<!-- bench: NAME -->` and `<!-- /bench -->` in the docs."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from tools.bench.races import Figures
from tools.bench.report import tables
from tools.bench.report.comparison import comparison
from tools.bench.report.estimate import estimate
from tools.bench.report.targets import measured_table

_SECTION = re.compile(r"(<!-- bench: ([\w ]+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def write_pages(results: Mapping[str, Figures], docs: Path) -> None:
    """A section whose suites have no figures here stays as it is.

    The page's setting is that of `load`. A section that was measured on another machine names it.
    """
    settings = results.get("settings", {})
    usual = settings.get("load", {}).get("machine")

    def chart(load: Figures, convert: Figures) -> str | None:
        from tools.bench.report.chart import draw  # Nothing else needs matplotlib.

        if "flights" not in load or "flights" not in convert:
            return None
        draw(load, convert, docs / "benchmarks.svg")
        return "![Loading and converting the flights: csv2wds beside its peers](benchmarks.svg)"

    sections = {
        "chart": (chart, "load", "convert"),
        "setting": (lambda _: tables.setting(settings["load"]), "load"),
        "comparison": (comparison, "load", "convert"),
        "load": (tables.load, "load"),
        "delivery": (tables.delivery, "load"),
        "convert": (tables.convert, "convert"),
        "kernels": (tables.kernels, "kernels"),
        "scale": (tables.scale, "scale"),
        "start": (tables.start, "cluster"),
        **{
            suite: (partial(measured_table, suite), suite)
            for suite in ("options", "lists", "views", "files", "soak", "cluster")
        },
        "estimate": (estimate, "scale", "cluster"),
    }

    def rewrite(section: re.Match[str]) -> str:
        write, *suites = sections[section[2]]
        text = all(suite in results for suite in suites) and write(*(results[suite] for suite in suites))
        if not text:
            return section[0]
        if others := sorted({settings[suite]["machine"] for suite in suites} - {usual}):
            text += f"\n\nMeasured on {' and on '.join(others)}."
        return f"{section[1]}\n{text}\n\n{section[3]}"

    for page in (docs / "benchmarks.md", docs / "scale.md"):
        page.write_text(_SECTION.sub(rewrite, page.read_text()))
