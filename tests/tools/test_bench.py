import numpy as np
import pytest

import csv2wds
from tools.bench.contenders import Reading, ours
from tools.bench.generators import Catalog
from tools.bench.rows import Verdict, WrongRows, check, keys_of, source_keys

pytestmark = pytest.mark.filterwarnings("ignore:In columns")


@pytest.fixture(params=["clicks", "text"])
def epoch(request, tmp_path):
    """A real epoch as one batch that can be tampered with, and the keys of its source."""
    corpus = getattr(Catalog(tmp_path, shrink=1000), request.param)()
    url = csv2wds.convert(corpus.csv, tmp_path / "dataset").url
    [batch] = ours.load(Reading(corpus, url, tmp_path, options={"output": "numpy"}))(0)
    return {name: np.array(values) for name, values in batch.items()}, source_keys(corpus)


def rows(batch, chosen):
    return keys_of({name: values[chosen] for name, values in batch.items()})


def test_the_row_check_counts_what_a_contender_drops_and_repeats(epoch):
    batch, source = epoch
    every = np.arange(len(source))
    assert check(rows(batch, every), source) == Verdict(dropped=0, repeated=0)
    for chosen, verdict in (
        (every[1:], Verdict(dropped=1)),
        (np.r_[every, 7], Verdict(repeated=1)),
        (np.r_[every[2:], 7, 7], Verdict(dropped=2, repeated=2)),
    ):
        assert check(rows(batch, chosen), source, exact=False) == verdict
        with pytest.raises(WrongRows, match=f"dropped {verdict.dropped} and repeated {verdict.repeated}"):
            check(rows(batch, chosen), source)


def test_the_row_check_sees_the_order_and_the_bounds_of_lists(tmp_path):
    corpus = Catalog(tmp_path, shrink=1000).histories()
    ours.prepare(corpus, tmp_path / "dataset")
    [batch] = ours.load(Reading(corpus, str(tmp_path / "dataset"), tmp_path, options={"output": "numpy"}))(0)
    values, offsets = batch["lists"]
    assert check(keys_of(batch), source_keys(corpus)) == Verdict()
    for changed in ((values[::-1], offsets), (values, np.r_[0, offsets[1] + 1, offsets[2:]])):
        with pytest.raises(WrongRows, match="not in the source"):
            check(keys_of({**batch, "lists": changed}), source_keys(corpus))


def test_the_row_check_refuses_garbled_rows_from_any_contender(epoch):
    batch, source = epoch
    for name, values in batch.items():
        changed = values.copy()
        changed.flat[5] = "other" if name == "text" else -1
        with pytest.raises(WrongRows, match=r"^1 of its .* not in the source"):
            check(keys_of({**batch, name: changed}), source, exact=False)
        with pytest.raises(WrongRows, match="not in the source"):  # Every value is there, but in another row.
            check(keys_of({**batch, name: np.roll(values, 1, axis=0)}), source, exact=False)
