"""The flights with kernels, without, and on 0.1.0; and the share of a conversion that holds the GIL."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tools.bench.contenders import OUR_CONVERT, OURS
from tools.bench.corpora import Corpus
from tools.bench.races import Bench, Convert, Figures

_BUILDS = ("compiled", "portable", "0.1.0")
_SAMPLES_A_SECOND = 250
_CONVERSIONS = """
import os, sys, time
from csv2wds import convert
began = time.process_time()
for _ in range(20):
    convert(*sys.argv[1:], overwrite=True)
print("CPU seconds:", time.process_time() - began, flush=True)
os._exit(0)
"""


def run(bench: Bench) -> Figures:
    flights = bench.catalog.flights()
    converts = {build: Convert(replace(OUR_CONVERT, build=build), flights) for build in _BUILDS}
    load = bench.load(OURS, flights)
    loads = {build: replace(load, contender=replace(OURS, build=build)) for build in _BUILDS}
    return {
        "convert": bench.race_converts("Convert the flights", converts),
        "load": bench.race_loads("Load the flights", loads),
        "GIL": _gil_share(flights, bench.scratch),
    }


def _gil_share(corpus: Corpus, scratch: Path) -> float:
    """py-spy samples whichever thread holds the GIL. Imports and exit are left out, as they are of the CPU time."""
    record = ["record", "--gil", "--nonblocking", f"--rate={_SAMPLES_A_SECOND}", "--format=raw", "--output"]
    profile, program = scratch / "gil.txt", [sys.executable, "-c", _CONVERSIONS, corpus.csv, scratch / "gil"]
    said = subprocess.run(["py-spy", *record, profile, "--", *program], capture_output=True, text=True).stdout
    cpu_seconds = float(said.partition("CPU seconds:")[2].split()[0])
    # A sample that could not be read was taken while Python code ran, so it counts too.
    unread = int(said.rpartition("Errors:")[2].split()[0])
    stacks = (line.rpartition(" ") for line in profile.read_text().splitlines())
    samples = unread + sum(int(count) for stack, _, count in stacks if "importlib" not in stack)
    share = samples / _SAMPLES_A_SECOND / cpu_seconds
    print(f"{share:.1%} of a conversion's CPU time holds the GIL")
    return share
