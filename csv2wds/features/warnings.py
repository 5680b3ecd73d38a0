"""The warnings about a loader's `columns`: what will surprise a model later, said at the start."""

from collections.abc import Sequence

from csv2wds.errors import format_names, python_literal, warn
from csv2wds.features.dataset_stats import DatasetStats
from csv2wds.features.entries import Entry, Plain
from csv2wds.shards.stored import StoredDataset

_FLOAT32_MAX = 3.4028234e38
_EXACT_IN_FLOAT32 = 2**24  # Every integer up to this is a float32.


def warn_of_held_out_split(fitted: list[str], data: DatasetStats) -> None:
    """A split that is scaled and coded by its own statistics gives a model other inputs than it was trained on."""
    subsets = [part for view in data.views for part in view.parts]
    if fitted and subsets and all(any(each.held_out for each in part.chain) for part in subsets):
        warn(
            f"{data.views[0].name} is the held-out side of a fold, but {format_names(fitted)} will be scaled or coded "
            "by its own statistics, and so not as in training. Pass the training side as stats_from=, or the training "
            "loader's encoding as columns=. If you train on this side, pass it as its own stats_from."
        )
        return
    training = [_training_split_beside(part.stored) for part in subsets]
    if fitted and training and all(training):
        warn(
            f"{data.views[0].name} was split off beside {training[0]!r}, but {format_names(fitted)} will be "
            "scaled or coded by its own statistics, and so not as in training. Pass the training split as stats_from=, "
            "or the training loader's encoding as columns=. If you train on this split, pass it as its own stats_from."
        )


def _training_split_beside(dataset: StoredDataset) -> str | None:
    """If this is a split that is not for training, name one that is: any with "train" in its name, or the largest."""
    shares = dataset.manifest.split_shares
    own = dataset.store.url.rstrip("/").rpartition("/")[2]
    if own not in shares:
        return None
    training = [name for name in shares if "train" in name.casefold()]
    training = training or [name for name, share in shares.items() if share == max(shares.values())]
    return None if own in training else training[0]


def warn_of_nan_and_rounding(outputs: Sequence[Entry], data: DatasetStats) -> None:
    """Give one warning for all entries that become floats although the user did not ask for that with `Numeric`."""
    floats = [output for output in outputs if output.dtype in ("float32", "float64")]
    with_nan = list(dict.fromkeys(name for output in floats for name in output.columns if data.has_gaps(name)))
    in_float32 = dict.fromkeys(name for output in floats if output.dtype == "float32" for name in output.columns)
    rounded = [
        name
        for name in in_float32
        if data.magnitude(name) > (_EXACT_IN_FLOAT32 if data.column_type(name).scalar.limits else _FLOAT32_MAX)
    ]
    problems = [f"{format_names(with_nan)} will hold NaN where values are missing"] if with_nan else []
    problems += [f"{format_names(rounded)} will be rounded to float32"] if rounded else []
    if problems:
        advice = "use csv2wds.Numeric(names, fill=..., dtype=...)" + (", or convert --drop-missing" if with_nan else "")
        warn(f"In columns, {', and '.join(problems)}. To choose what happens, {advice}.")


def warn_of_missing_text(entries: Sequence[Entry], data: DatasetStats) -> None:
    names = [entry.column for entry in entries if isinstance(entry, Plain) and entry.column in data.with_missing]
    if texts := [name for name in dict.fromkeys(names) if data.column_type(name).family == "text"]:
        warn(
            f"In columns, {format_names(texts)} will hold None where text is missing, which tokenizers refuse. "
            f'For "" instead, use csv2wds.Text({python_literal(texts[0])}), or to keep None, give that fill=None.'
        )
