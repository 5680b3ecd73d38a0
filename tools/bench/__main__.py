"""Measure csv2wds beside its peers, and rewrite the figures in docs/benchmarks.md and docs/scale.md."""

import argparse
import importlib
import json
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tools.bench.environments import machine, versions
from tools.bench.generators import CORPORA, Catalog
from tools.bench.processes import Failed
from tools.bench.races import Bench
from tools.bench.report.pages import write_pages
from tools.bench.report.targets import print_targets
from tools.bench.rows import WrongRows
from tools.bench.stores import stay_on_loopback
from tools.bench.suites import SUITES
from tools.flights import WORK


def main() -> None:
    given = _arguments()
    catalog = Catalog(WORK / "bench-data" / ("quick" if given.quick else "full"), shrink=50 if given.quick else 1)
    path = WORK / ("bench-quick.json" if given.quick else "bench-results.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    suites = [] if given.report else given.suites or list(SUITES)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        stay_on_loopback(scratch)
        bench = Bench(catalog, given.corpus or CORPORA, given.laps or (1 if given.quick else 5), scratch, stack)
        for suite in suites:
            print(f"\n== {suite}: {SUITES[suite]}", flush=True)
            began = time.monotonic()
            figures = importlib.import_module(f"tools.bench.suites.{suite}").run(bench)
            results[suite] = results.get(suite, {}) | figures
            results.setdefault("settings", {})[suite] = {"machine": machine(), "versions": versions()}
            path.write_text(json.dumps(results, indent=1))
            print(f"== {suite} took {time.monotonic() - began:.0f} s", flush=True)
    print_targets({suite: results[suite] for suite in suites} or results)
    if not given.quick:
        write_pages(results, WORK.parent / "docs")


def _arguments() -> argparse.Namespace:
    suites = "\n".join(f"  {name:<10}{about}" for name, about in SUITES.items())
    parser = argparse.ArgumentParser(
        "tools/run bench",
        description=__doc__,
        epilog=f"suites:\n{suites}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="all by default; the others keep their figures")
    parser.add_argument("--corpus", action="append", choices=CORPORA, help="run load and convert on this one alone")
    parser.add_argument("--laps", type=int, help="the timed repeats of each measurement (5)")
    parser.add_argument("--quick", action="store_true", help="try it all on small data, and write no docs")
    parser.add_argument("--report", action="store_true", help="measure nothing, and write the docs again")
    given = parser.parse_args()
    if unknown := [name for name in given.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}. Choose from {', '.join(SUITES)}.")
    if sys.platform != "linux":
        parser.error("the benchmarks read memory from /proc, and so need Linux.")
    return given


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    try:
        main()
    except (Failed, WrongRows) as error:
        sys.exit(f"error: {error}")
