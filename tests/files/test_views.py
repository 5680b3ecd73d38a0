"""Views of packed files and of indexed tars."""

from collections import Counter

import pytest

import csv2wds
from csv2wds import Dataset, Loader
from csv2wds.conversion.indexing import reading
from tests.files.support import content, members_of, write_files, write_tar
from tests.support.processes import command

ROWS = 60


@pytest.fixture(scope="module", params=["packed", "indexed"])
def data(request, tmp_path_factory):
    """Both have the columns `id`, `jpg`, and `cls`, which is the id modulo 3."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "packed":
        names = {"names": ["id", "path", "cls"], "header": True}
        return csv2wds.convert(
            write_files(folder, range(ROWS)), folder / "out", files={"jpg": "path"}, block_rows=7, **names
        )
    write_tar(folder / "tars/a.tar", members_of(range(ROWS)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "MOST_SAMPLES_IN_BLOCK", 7)
        command("index", folder / "tars", "-o", folder / "index")
    return Dataset(f"{folder}/index#tars={folder}/tars")


def loaded(view, **options):
    """The ids that two ranks get in equal steps, each with its own file."""
    job = [list(Loader(view, 4, rank=rank, world_size=2, row_ids=True, **options)) for rank in range(2)]
    assert len(job[0]) == len(job[1])
    ids = []
    for batch in job[0] + job[1]:
        assert batch["jpg"] == list(map(content, batch["id"].tolist()))
        ids += batch["id"][~batch["__repeat__"]].tolist()
    return sorted(ids)


def test_filters_samples_folds_and_joins_give_their_rows(data):
    assert loaded(data.filter("cls == 1", "jpg is not missing")) == list(range(1, ROWS, 3))
    assert loaded(some := data.sample(0.5)) == some.to_arrow()["id"].to_pylist()
    assert loaded(Dataset(list(data.fold(0, of=3, by="id")))) == list(range(ROWS))


def test_a_balanced_pass_has_the_shares(data):
    assert Counter(row % 3 for row in loaded(data, balance=("cls", {0: 2, 1: 1, 2: 1}))) == {0: 20, 1: 10, 2: 10}


def test_windows_and_groups_hold_the_files_of_their_rows(data):
    batches = list(Loader(data.windows(3, stride=2), 4))
    assert sum(len(batch["id"]) for batch in batches) == ROWS // 2 - 1
    for batch in batches:
        assert batch["jpg"] == [list(map(content, window)) for window in batch["id"].tolist()]
    (batch,) = Loader(data.groups("id"), ROWS)
    assert batch["jpg"] == list(map(content, batch["id"].tolist()))


def test_a_view_converts_into_a_new_webdataset(data, tmp_path):
    copy = csv2wds.convert(data.filter("cls == 0"), tmp_path, members={"cls": "cls"}, shuffle=True)
    assert loaded(copy) == list(range(0, ROWS, 3))
