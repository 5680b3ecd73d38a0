"""Every public name and argument is kept for ever. So add to these lists only on purpose, and take nothing out."""

import importlib
import inspect
import operator

import pytest

import csv2wds
from csv2wds.loader.chaining import REFUSED_METHODS

# A parameter that has a default ends in "=". Those after "*" are given by name, so their order is free.
FEATURE = "exclude= length= keep= rows="
EPOCHS = (
    "source batch_size= * global_batch_size= columns= output= shuffle= seed= drop_last= pad_last= resample= "
    "steps_per_epoch= balance= transform= row_ids= rank= world_size= mesh= canonical_ranks= cache_dir= cache_size= "
    "stats_from= storage_options="
)
WRITING = "overwrite= layout= shard_size= shard_rows= block_rows= columns= types= storage_options="
SIGNATURES = {
    "Categorical": f"names min_count= hash_buckets= * max_values= vocabulary= {FEATURE}",
    "Dataset": "url storage_options=",
    "Dataset.filter": "conditions",
    "Dataset.fold": "index * of by= seed=",
    "Dataset.groups": "by",
    "Dataset.head": "n= columns=",
    "Dataset.sample": "fraction * seed= by=",
    "Dataset.take": "indices columns=",
    "Dataset.to_arrow": "columns=",
    "Dataset.to_pandas": "columns=",
    "Dataset.windows": "length * stride= by=",
    "DateParts": "name parts cyclic= * rows=",
    "Encoding.__call__": "rows output=",
    "Encoding.cardinalities": "name",
    "Encoding.decode": "name codes",
    "Encoding.from_json": "text",
    "Encoding.load": "path",
    "Encoding.save": "path",
    "Encoding.to_json": "",
    "Encoding.without": "names",
    "Label": "name * rows=",
    "Loader": f"{EPOCHS} num_workers= pin_memory= device=",
    "Loader.load_state_dict": "state",
    "Loader.map": "f handler=",
    "Loader.set_epoch": "epoch",
    "Loader.state_dict": "",
    "Loader.with_epoch": "nsamples= nbatches=",
    "Loader.with_length": "n silent=",
    "Numeric": f"names normalize= fill= dtype= * clip= log= shape= {FEATURE}",
    "Ragged": "values offsets",
    "Ragged.to": "device non_blocking=",
    "Ragged.tolist": "",
    "Text": "name fill= * rows=",
    "convert": (
        f"source dest * {WRITING} append= files= files_root= members= member= delimiter= encoding= header= no_header= "
        "names= skip_rows= quote= escape= comment= exclude= type= list_separator= null= trim= keep_empty_text= "
        "decimal= thousands= date_format= union_columns= on_bad_rows= fill_short_rows= keep_empty_rows= where= "
        "drop_missing= shuffle= sort_by= seed= split= split_by= engine= ray_address= threads= quiet="
    ),
    "decode": "sample",
    "map_batches": f"source dest function batch_size * {WRITING} keep= output= device= stats_from= rank= world_size=",
    "open_on_all_ranks": "url storage_options=",
    "pipeline": EPOCHS,
}
ATTRIBUTES = {
    "Dataset": "pattern schema stats url",
    "Encoding": "columns",
    "Error": "",
    "Loader": "batch_sampler batch_size dataset drop_last encoding epoch metrics sampler steps_left",
    "Ragged": "offsets values",
}


def members(value):
    """The public names of an object, without those that it only inherits from other libraries."""
    ours = [kind for kind in type(value).__mro__ if kind.__module__.startswith("csv2wds")]
    names = {name for each in (value, *ours) for name in getattr(each, "__dict__", ()) if not name.startswith("_")}
    return names - {"pipeline", "length", "repetitions", "nsamples"}  # webdataset sets these.


def test_the_package_exports_just_these_names():
    assert set(csv2wds.__all__) == {name.partition(".")[0] for name in SIGNATURES | ATTRIBUTES}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "names"), [("accelerate", ["prepare"]), ("lightning", ["ExactResume"]), ("transformers", ["Trainer"])]
)
def test_an_integration_exports_just_these_names(module, names):
    assert importlib.import_module(f"csv2wds.integrations.{module}").__all__ == names


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_takes_just_these_arguments(name):
    parameters = inspect.signature(operator.attrgetter(name)(csv2wds)).parameters.values()
    in_order, by_name = [], set()
    for each in parameters:
        if each.name != "self" and each.kind != each.VAR_KEYWORD:
            add = by_name.add if each.kind == each.KEYWORD_ONLY else in_order.append
            add(each.name + "=" * (each.default is not each.empty))
    before, _, after = SIGNATURES[name].partition("*")
    assert (in_order, by_name) == (before.split(), set(after.split()))


def test_an_object_has_just_these_members(dataset):
    loader = csv2wds.Loader(dataset(), 8)
    for value in (loader, loader.dataset, loader.encoding, csv2wds.Error(), csv2wds.Ragged([], [0])):
        kind = type(value).__name__
        methods = {name.partition(".")[2] for name in SIGNATURES if name.startswith(f"{kind}.")} - {"__call__"}
        refused = REFUSED_METHODS if value is loader else ()
        assert members(value) == {*methods, *ATTRIBUTES[kind].split(), *refused}
    assert members(csv2wds.pipeline(dataset(), 8)) == {"set_epoch", "with_epoch"}
    assert members(loader.sampler) == {"set_epoch"}
    assert members(loader.batch_sampler) == {"batch_size", "drop_last", "sampler"}
    assert members(loader.metrics) == {"rows", "batches", "bytes", "retries", "cache_hits", "wait_seconds"}
    assert members(loader.dataset.stats["id"]) == {
        *("missing", "min", "max", "mean", "std", "infinite", "distinct", "histogram", "values"),
        *("items", "missing_items", "max_length"),
    }
