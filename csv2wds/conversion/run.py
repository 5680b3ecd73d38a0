"""One conversion, from locking its destinations to committing them; and `--dry-run`, which writes nothing."""

import functools
import importlib.util
import logging
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from csv2wds import kernels
from csv2wds.conversion.accounting import Ledger, OnProgress
from csv2wds.conversion.append import common_base, for_append, new_sources
from csv2wds.conversion.destination_name import explain_if_named_like_a_file
from csv2wds.conversion.engine import Engine
from csv2wds.conversion.executors.base import Executor
from csv2wds.conversion.executors.threads import ThreadExecutor
from csv2wds.conversion.inputs import FoundSources, find_sources
from csv2wds.conversion.notices import condition_notices, split_advice, split_notice
from csv2wds.conversion.options import ConvertOptions, Recipe, quote_split_flags
from csv2wds.conversion.resume import lineage
from csv2wds.conversion.routing import Observed, Router, stored_schema
from csv2wds.errors import Error, format_names
from csv2wds.ingest.input import Findings, NoRows
from csv2wds.shards import manifest as manifests
from csv2wds.shards.commit import Destination, claim, writable_store
from csv2wds.shards.manifest import Manifest, SourceRecord, Spelling
from csv2wds.shards.stored import NoDataset, datasets_inside, open_manifest
from csv2wds.storage import NotFound
from csv2wds.threads import Pool
from csv2wds.types import STRING, column_type

log = logging.getLogger("csv2wds")

_PREVIEW_ROWS = 5


def run(source: Any, options: ConvertOptions, on_progress: OnProgress) -> tuple[list[Manifest], list[SourceRecord]]:
    """Convert, and return the manifest of each split and the sources that were added."""
    if options.engine == "ray" and importlib.util.find_spec("ray") is None:
        raise Error("--engine ray needs Ray. Install it with `pip install 'csv2wds[ray]'`, here and on every node.")
    stores = [writable_store(url, options.storage_options) for url in options.urls]
    _refuse_other_splits(options)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="csv2wds-")))
        # Not before they are needed, so that a refusal comes before standard input is used up.
        sources = functools.cache(lambda: find_sources(source, options, scratch))
        identity = functools.cache(lambda: lineage(options.recipe, sources().records)[-1])
        destinations = [
            stack.enter_context(claim(store, overwrite=options.overwrite, append=options.append, identity=identity))
            for store in stores
        ]
        if unfinished := {split: each for split, each in enumerate(destinations) if not each.done}:
            with Pool(options.threads) as pool:
                added = _convert(options, sources(), unfinished, pool, scratch, on_progress)
        else:
            urls, committed = {record.url for record in sources().records}, destinations[0].manifest
            added = [record for record in committed.sources if record.url in urls] if committed else []
        return [each.manifest for each in destinations if each.manifest], added


def _convert(
    options: ConvertOptions,
    found: FoundSources,
    destinations: dict[int, Destination],
    pool: Pool,
    scratch: Path,
    on_progress: OnProgress,
) -> list[SourceRecord]:
    base = common_base(list(destinations.values()), options.recipe)
    listed = base.sources if base else []
    if not (numbers := new_sources(found.records, listed)):
        log.warning("Nothing to append: the dataset already holds all %d sources.", len(found.records))
        return []
    kernels.advise_if_missing(sum(found.records[at].size or 0 for at in numbers))
    recipe = for_append(found.recipe, base, layout_given=options.layout_given) if base else found.recipe
    for destination in destinations.values() if recipe.files or recipe.shards.members else ():
        destination.require_room_for_companions()  # The commit checks this too, but only after all the work.
    try:
        source = found.open(numbers, base)
    except NoRows:
        if base is None:
            raise
        log.warning("Nothing to append: the new sources have no rows.")
        return []
    records, first_row = [found.records[at] for at in numbers], sum(each.rows + each.left_out for each in listed)
    executor: Executor = ThreadExecutor(pool, scratch, on_disk=found.on_disk)
    if options.engine == "ray":
        from csv2wds.conversion.executors.ray import RayExecutor  # Ray is optional, and slow to import.

        executor = RayExecutor(options.ray_address, found.on_disk)
    engine = Engine(recipe, source, records, destinations, first_row, executor, pool, scratch, on_progress)
    written, ledger = engine.run()
    observed = ledger.observed or Observed()
    for notice in condition_notices(observed):
        log.warning("%s", notice)
    for split, destination in destinations.items():
        if not destination.base and not written[split].shards:
            raise _no_rows(destination, ledger, recipe)
    schema, quarantine = stored_schema(source.schema, recipe), ledger.quarantine()
    spellings = [Spelling(*each) for each in source.spellings() if each[0] in schema.names]
    committed = [
        destination.commit(
            schema,
            recipe.shards.layout,
            [written[split]],
            ledger.sources,
            shuffled=recipe.shuffle,
            quarantine=quarantine,
            spellings=spellings,
            split=recipe.split_flags,
            files=dict(recipe.files),
            members=dict(recipe.shards.members),
        )
        for split, destination in destinations.items()
    ]
    _log_notices(committed[0], next(iter(destinations.values())).store.url, ledger.sources)
    if base is None:
        rows = [each.rows for each in committed]
        if len(rows) == len(recipe.split) and (uneven := split_notice(recipe, rows, observed)):
            log.warning("%s", uneven)
        explain_if_named_like_a_file(options.dest, options.urls, "-o")
    return ledger.sources


def _no_rows(destination: Destination, ledger: Ledger, recipe: Recipe) -> Error:
    if ledger.rows:
        return Error(f"{destination.store.url} would get none of the {ledger.rows:,} rows. {split_advice(recipe)}")
    if left_out := sum(source.left_out for source in ledger.sources):
        return Error(f"--where and --drop-missing leave none of the {left_out:,} rows. Check the conditions.")
    if quarantined := sum(source.quarantined for source in ledger.sources):
        return Error(f"All {quarantined:,} rows are bad. Run without --on-bad-rows to see the first of them.")
    return Error("The source has no rows, so there is nothing to convert.")


def _refuse_other_splits(options: ConvertOptions) -> None:
    """Splits that come from different runs could share rows."""
    store, ours = writable_store(options.dest, options.storage_options), dict(options.recipe.split)
    for name in datasets_inside(store):
        try:
            flags = name not in ours and open_manifest(store.locate(name), options.storage_options)[1].split
        except Error:  # It is some other program's manifest, or of no use as it is.
            continue
        if flags:
            raise Error(
                f"{store.locate(name)} was made with `{quote_split_flags(flags)}`, and this run would leave it as it "
                "is. Pass those flags, delete that folder, or choose another DEST."
            )
    if ours:
        with suppress(NotFound):
            store.stat(manifests.NAME)
            raise Error(
                f"{store.url} is itself a dataset, and --split would put others inside it. Choose another DEST."
            )


def _log_notices(manifest: Manifest, url: str, sources: list[SourceRecord]) -> None:
    if quarantined := sum(source.quarantined for source in sources):
        log.warning("Bad rows set aside: %s. They are in %s/%s", f"{quarantined:,}", url, manifest.quarantine[-1].name)
    label = (manifest.members or {}).get("cls")
    if label and (kind := column_type(manifest.schema.field(label).type)).tensor_dtype not in ("int64", "bool"):
        log.warning(
            "Column %s is %s, but other readers take a .cls member for an integer. For them, use --member txt=.",
            format_names([label]),
            kind,
        )
    if blank := [each.name for each in manifest.columns if each.type == STRING.name and each.missing == manifest.rows]:
        log.warning(
            "No value in %s, so that is stored as text. If later rows will have numbers there, pass --type.",
            format_names(blank),
        )


def preview(source: Any, options: ConvertOptions) -> tuple[list[tuple[str, str]], pa.Table]:
    """Return each source's name with how it is read, and the first rows. It reads everything, to settle the types."""
    with tempfile.TemporaryDirectory(prefix="csv2wds-") as scratch, Pool(options.threads) as pool:
        found, base = find_sources(source, options, Path(scratch)), None
        if options.append and options.dest:
            with suppress(NoDataset):
                base = open_manifest(options.urls[0], options.storage_options)[1]
        if not (numbers := new_sources(found.records, base.sources if base else ())):
            return [], pa.table({})
        opened = found.open(numbers, base)
        if not opened.settled:
            opened.settle_types([opened.survey(opened.whole(), pool)])
        router = Router(opened.schema, found.recipe)
        first = router.schema.empty_table()
        with closing(opened.read(opened.whole(), pool, Findings())) as pieces:
            for rows in pieces:
                kept = router.select(rows.table, 0).select(range(first.num_columns))
                first = pa.concat_tables([first, kept.slice(0, _PREVIEW_ROWS - len(first))])
                if len(first) == _PREVIEW_ROWS:
                    break
        return opened.describe(), first
