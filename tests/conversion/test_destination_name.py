"""A destination that is named like a file is a folder all the same. The user is told, and it loads."""

import re
import shlex
from urllib.parse import quote

import pandas as pd
import pytest

import csv2wds
from tests.support.data import numbered, write_csv_files
from tests.support.processes import command

NAMES = ["train-%06d.tar", "pred.csv", "part-{000..009}.tar"]


@pytest.mark.parametrize(
    ("dest", "plainer"),
    [
        ("out/train-%06d.tar", "out/train"),
        ("out/%05d.tar.gz", "out/shards"),
        ("train_%04d", "train"),
        ("my part-{000..009}.tar/", "'my part'"),
        ("all.tar", "all"),
        ("rows.parquet", "rows"),
    ],
)
def test_a_notice_says_that_it_is_a_folder_and_gives_a_plainer_name(tmp_path, monkeypatch, dest, plainer):
    monkeypatch.chdir(tmp_path)
    source = write_csv_files(tmp_path / "data", 9)
    result = command("convert", source, "-o", dest)
    assert re.fullmatch(
        rf"notice: {re.escape(dest.rstrip('/'))} was made as a folder.* such as {plainer}\n", result.stderr
    )
    exec(result.stdout.split("Load it with:")[1], found := {})
    assert found["loader"].metrics.rows == 9
    assert command("convert", source, "-o", *shlex.split(plainer)).stderr == ""


def test_the_command_in_the_notice_of_map_batches_gives_the_file(dataset, tmp_path, caplog):
    csv2wds.map_batches(dataset(7), tmp_path / "my pred.csv", lambda batch: batch["id"] * 2, 4)
    command(*shlex.split(re.search(r"`csv2wds (.*)`", caplog.text)[1]))
    assert pd.read_csv(tmp_path / "my pred-rows.csv")["prediction"].tolist() == list(range(0, 14, 2))


def assert_is_a_dataset(url, tmp_path, **options):
    assert sorted(next(iter(csv2wds.Loader(url, 9, **options)))["id"].tolist()) == list(range(9))
    assert len(csv2wds.convert([url, url], tmp_path / "twice", overwrite=True, **options)) == 18


@pytest.mark.slow
def test_it_loads_from_s3(any_s3, tmp_path):
    for name in NAMES:
        csv2wds.convert(numbered(9), url := f"{any_s3.url}/{name}", storage_options=any_s3.options)
        assert_is_a_dataset(url, tmp_path, storage_options=any_s3.options)


@pytest.mark.slow
def test_it_loads_over_http(serve_real, tmp_path):
    for name in NAMES:
        csv2wds.convert(numbered(9), tmp_path / "served" / name)
    address = serve_real(tmp_path / "served")
    for name in NAMES:
        assert_is_a_dataset(f"{address}/{quote(name)}", tmp_path)
