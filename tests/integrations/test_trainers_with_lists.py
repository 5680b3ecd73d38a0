from pathlib import Path

import pytest

import csv2wds
from tests.support.data import with_lists
from tests.support.processes import reports, torchrun

for trainer in ("accelerate", "lightning", "transformers"):
    pytest.importorskip(trainer)


@pytest.mark.slow
def test_each_trainer_takes_lists_and_vectors_and_sees_every_row_once(tmp_path):
    table = with_lists(67)
    histories = [history or [] for history in table["history"].to_pylist()]
    torchrun(2, Path(__file__).with_name("lists_job.py"), tmp_path, csv2wds.convert(table, tmp_path / "data").url)
    one, other = reports(tmp_path)
    assert sorted(one["gathered"]) == sorted(other["gathered"]) == list(map(list, enumerate(histories)))
    assert one["predicted"] == list(map(sum, histories))
    for trainer in ("transformers", "lightning"):
        assert sorted(one[trainer] + other[trainer]) == list(range(67))
