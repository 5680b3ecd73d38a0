"""Trials that take turns, one lap each, so that whatever disturbs the machine disturbs them all."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from tools.bench import trials
from tools.bench.contenders import Contender, Reading
from tools.bench.copies import copy_for
from tools.bench.corpora import Corpus
from tools.bench.environments import interpreter_for
from tools.bench.generators import Catalog
from tools.bench.processes import Failed, Interpreter, Process
from tools.bench.rows import Keys, WrongRows, check, source_keys
from tools.bench.stores import Stores
from tools.bench.trials import Lap

Figures = dict[str, Any]  # JSON


@dataclass(frozen=True)
class Load:
    contender: Contender
    reading: Reading
    source: Keys | None = None  # the sorted keys that it must deliver, if not those of the corpus


@dataclass(frozen=True)
class Convert:
    contender: Contender
    corpus: Corpus
    options: Mapping[str, Any] = field(default_factory=dict)
    keep: Path | None = None  # a place for the result


class Bench:
    """What the suites share. Its servers and processes live as long as `stack`."""

    def __init__(self, catalog: Catalog, chosen: Sequence[str], laps: int, scratch: Path, stack: ExitStack) -> None:
        self.catalog, self.laps, self.scratch = catalog, laps, scratch
        self.stores = Stores(catalog.folder, stack)
        self._chosen, self._stack = chosen, stack
        self._interpreters: dict[tuple[str, str], Interpreter] = {}

    def corpora(self) -> dict[str, Corpus]:
        return {name: getattr(self.catalog, name)() for name in self._chosen}

    def load(self, contender: Contender, corpus: Corpus, store: str = "disk", **settings: Any) -> Load:
        if contender.subset:
            corpus = corpus.head(max(5_000, contender.subset // self.catalog.shrink))
        url = self.stores.url(copy_for(contender, corpus), store)
        endpoint = self.stores.s3 if store == "S3" else None
        return Load(contender, Reading(corpus, url, self.scratch, endpoint, **settings))

    def fork(self, contender: Contender) -> Process:
        if (key := (contender.module, contender.build)) not in self._interpreters:
            self._interpreters[key] = self._stack.enter_context(interpreter_for(contender))
        return self._interpreters[key].fork()

    def race_loads(self, title: str, entries: Mapping[str, Load]) -> dict[str, Figures]:
        """Rows a second, over all ranks."""
        with ExitStack() as stack:
            teams, figures = {}, {}
            for name, entry in entries.items():
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.scratch)))
                teams[name] = [stack.enter_context(self.fork(entry.contender)) for _ in range(entry.reading.ranks)]
                for rank, process in enumerate(teams[name]):
                    process.start(trials.epochs, entry.contender, replace(entry.reading, rank=rank, scratch=scratch))
                with blaming(name):
                    keys, steps = zip(*_together(teams[name]), strict=True)
                    source = source_keys(entry.reading.corpus) if entry.source is None else entry.source
                    verdict = check(np.concatenate(keys), source, exact=entry.contender.exact)
                figures[name] = {"rows": len(source), "steps": steps, **asdict(verdict)}
            rounds: dict[str, list[Lap]] = {name: [] for name in entries}
            for _ in range(self.laps):
                for name, team in teams.items():
                    with blaming(name):
                        _together(team)  # A virtual machine takes back idle memory, and the first epoch pays for that.
                        rounds[name].append(Lap.of_ranks(_together(team)))
        for name in entries:
            figures[name] |= summary(rounds[name])
        announce(title, figures, "thousand rows/s", 1e3)
        return figures

    def race_converts(self, title: str, entries: Mapping[str, Convert], laps: int | None = None) -> dict[str, Figures]:
        """Bytes of CSV a second, the size of the result, and the peak memory of the first conversion."""
        outputs = self.catalog.folder / "converted"
        dests = {name: outputs / str(number) for number, name in enumerate(entries)}
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, outputs, ignore_errors=True)
            processes = {name: stack.enter_context(interpreter_for(each.contender)) for name, each in entries.items()}
            for name, entry in entries.items():
                corpus = entry.corpus
                processes[name].start(
                    trials.conversions, entry.contender, corpus.warm_up(), corpus, dests[name], entry.options
                ).ask()
            for corpus in {entry.corpus for entry in entries.values()}:
                for file in corpus.files:
                    file.read_bytes()  # into the page cache
            rounds: dict[str, list[tuple[Lap, int]]] = {name: [] for name in entries}
            for name, process in processes.items():
                with blaming(name):
                    process.answer()
            for _ in range(laps or self.laps):
                for name, process in processes.items():
                    with blaming(name):
                        rounds[name].append(process.next())
            figures = {}
            for name, entry in entries.items():
                with blaming(name):
                    reader = processes[name].start(trials.converted_keys, entry.contender, entry.corpus, dests[name])
                    check(reader.next(), source_keys(entry.corpus))
                written = sum(file.stat().st_size for file in dests[name].rglob("*") if file.is_file())
                figures[name] = {"bytes": entry.corpus.size, "written": written, "peak": rounds[name][0][1]}
                figures[name] |= summary([lap for lap, _ in rounds[name]])
                if entry.keep and not entry.keep.exists():
                    dests[name].rename(entry.keep)
        announce(title, figures, "MB/s", 1e6)
        return figures


def _together(team: list[Process]) -> list[Any]:
    for process in team:
        process.ask()
    return [process.answer() for process in team]


def summary(laps: list[Lap]) -> Figures:
    return {
        "rate": median(lap.amount / lap.seconds for lap in laps),
        "seconds": median(lap.seconds for lap in laps),
        "laps": [asdict(lap) for lap in laps],
    }


def announce(title: str, figures: Mapping[str, Figures], unit: str, scale: float) -> None:
    print(f"{title}, in {unit}")
    for name, found in figures.items():
        rates = [lap["amount"] / lap["seconds"] / scale for lap in found["laps"]]
        cpu = median(lap["cpu_seconds"] for lap in found["laps"])
        spread = f"{min(rates):,.1f} to {max(rates):,.1f}; {found['seconds']:.2f} s, {cpu:.2f} s of CPU"
        print(f"  {name:<44}{found['rate'] / scale:>10,.1f}   ({spread})", flush=True)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Failed, WrongRows) as error:
        raise type(error)(f"{name}: {error}") from None
