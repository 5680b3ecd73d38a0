"""A conversion that is stopped: what it leaves, and what the next one makes of that."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

import csv2wds
from tests.conftest import S3
from tests.storage.places import files_in, files_on, full_disk, through
from tests.support.data import numbered, write_csv_files
from tests.support.processes import python
from tools.proxy import Proxy

pytestmark = pytest.mark.slow

SHARDS = {"shard_rows": 100, "block_rows": 40}


def kills(source, dest, options, before=None, steps=None):
    """The destinations of runs that were killed at each step."""
    job = json.dumps([str(source), str(dest), options, before and str(before), steps])
    scratch = {"TMPDIR": str(Path(source).parent)}
    return python("-m", "tests.faults.killer", job, env=scratch).stdout.split()


def datasets(files):
    """What a reader can see: each manifest, and the files that it lists."""
    seen = {}
    for name in (name for name in files if name.rpartition("/")[2] == "manifest.json"):
        folder, manifest = name.removesuffix("manifest.json"), json.loads(files[name])
        listed = [manifest["index"], manifest["values"], *manifest["shards"], *manifest["quarantine"]]
        seen[folder] = [files[name], *(files[folder + file["name"]] for file in listed)]
    return seen


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("shard-*.tar")}


def kept(before):
    return sum(path.exists() and path.stat().st_mtime_ns == stamp for path, stamp in before.items())


@pytest.fixture
def source(tmp_path):
    return write_csv_files(tmp_path / "csv", 350, files=3)


MODES = {
    "overwrite": {"overwrite": True},
    "append": {"append": True},
    "shuffle": {"shuffle": True, "layout": "rows"},
    "filtered, by size": {"where": "label != 1", "shard_rows": None, "shard_size": 6000, "on_bad_rows": "quarantine"},
    "split, overwrite": {"split": "a=0.6,b=0.4", "overwrite": True, "shard_rows": 150},
    "split, append": {"split": "a=0.6,b=0.4", "append": True, "shard_rows": 150},
    "split": {"split": "a=0.6,b=0.4", "shard_rows": 150},
}


@pytest.mark.parametrize("mode", MODES)
def test_a_kill_at_any_step_leaves_the_old_or_the_new_and_a_rerun_finishes(source, tmp_path, mode):
    options, before = SHARDS | MODES[mode], tmp_path / "before"
    if "on_bad_rows" in options:
        with (source / "part-2.csv").open("a") as file:
            file.write("1,2,3,4,5\n")
    before.mkdir()
    (before / "shard-000000.tar").write_text("not ours")
    if "overwrite" in options or "append" in options:
        csv2wds.convert(write_csv_files(tmp_path / "old", 100, first=1000), before, split=options.get("split"))
    csv2wds.convert(source, shutil.copytree(before, tmp_path / "unbroken"), **options)
    old, unbroken = datasets(files_in(before)), files_in(tmp_path / "unbroken")
    new, outcomes, most_kept = datasets(unbroken), set(), 0
    for dest in kills(source, tmp_path / "{}", options, before):
        left, written = datasets(files_in(dest)), stamps(dest)
        assert all(left.get(folder) in (old.get(folder), new[folder]) for folder in new), dest
        outcomes.add(left == new)
        # Once a journal is gone the run counts as finished, and the same command is a second conversion.
        is_over = left == new and not all(Path(dest, folder, ".csv2wds-journal").exists() for folder in new)
        if is_over and "append" not in options:
            with pytest.raises(csv2wds.Error, match="already holds a dataset"):
                csv2wds.convert(source, dest, **options | {"overwrite": False})
        else:
            csv2wds.convert(source, dest, **options)
        assert files_in(dest) == unbroken, dest
        most_kept = max(most_kept, kept(written) * (not any(left.get(folder) == new[folder] for folder in new)))
    assert outcomes == {False, True}
    assert most_kept == len(stamps(tmp_path / "unbroken")) - len(new)  # All but each dataset's last.


def test_a_kill_before_or_after_a_surprise_in_the_types_changes_nothing(tmp_path):
    rows = 1_800_000  # so many that a shard is written while the surprise is still unread
    values = [*map(str, range(rows))]
    values[rows * 7 // 8] = "0.5"
    (source := tmp_path / "a.csv").write_text("x,padding\n" + ",some words of text\n".join(values) + ",end\n")
    options = {"shard_rows": rows // 3, "threads": 2}
    assert csv2wds.convert(source, tmp_path / "unbroken", **options).schema.field("x").type == "double"
    types = set()
    for dest in kills(source, tmp_path / "{}", options, steps=[3, 7, 13]):
        if (first := Path(dest, "shard-000000.tar")).exists():
            types.add(first.read_bytes() == (tmp_path / "unbroken/shard-000000.tar").read_bytes())
        csv2wds.convert(source, dest, **options)
        assert files_in(dest) == files_in(tmp_path / "unbroken")
    assert types == {False, True}


def test_a_kill_between_requests_to_s3_is_finished_by_a_rerun(any_s3, source, tmp_path, short_lease):
    options = {"shard_rows": 200, "storage_options": any_s3.options}
    csv2wds.convert(source, tmp_path / "unbroken", shard_rows=200)
    unbroken, outcomes = files_in(tmp_path / "unbroken"), set()
    for dest in kills(source, any_s3.url + "-{}", options, steps=[2, 3, 8, 9]):
        s3 = S3(any_s3.endpoint, dest.rpartition("/")[2])
        left = datasets(files_on(s3))
        assert left in ({}, datasets(unbroken))
        outcomes.add(bool(left))
        csv2wds.convert(source, dest, **options)
        assert files_on(s3) == unbroken, dest
    assert outcomes == {False, True}


def stopped(source, dest, **options):
    """A run that got as far as its commit, and failed there."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("csv2wds.shards.commit.Destination.commit", interrupt)
        csv2wds.convert(source, dest, **SHARDS | options)
    return stamps(dest)


def interrupt(*_, **__):
    raise KeyboardInterrupt


def assert_as_unbroken(source, dest, **options):
    csv2wds.convert(source, dest, **SHARDS | options)
    csv2wds.convert(source, unbroken := dest.with_name("unbroken"), **SHARDS | options)
    assert files_in(dest) == files_in(unbroken)


def test_a_stopped_run_is_not_a_dataset_and_says_what_to_do(source, tmp_path):
    stopped(source, tmp_path / "out")
    with pytest.raises(csv2wds.Error, match="the same command will finish it"):
        csv2wds.Dataset(tmp_path / "out")


@pytest.mark.parametrize("change", ["first", "last", "added", "removed"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_shards_of_a_source_that_has_changed_are_not_kept(source, tmp_path, change, shuffle):
    stopped(source, tmp_path / "out", shuffle=shuffle)
    if change == "added":
        numbered(80, 350).to_csv(source / "part-4.csv", index=False)
    elif change == "removed":
        (source / "part-3.csv").unlink()
    else:  # The size stays the same.
        path = source / f"part-{1 if change == 'first' else 3}.csv"
        stamp = path.stat().st_mtime_ns
        path.write_text(path.read_text().replace("row", "new"))
        os.utime(path, ns=(stamp + 1, stamp + 1))
    assert_as_unbroken(source, tmp_path / "out", shuffle=shuffle)


def test_shards_from_before_a_changed_source_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("csv2wds.ingest.files._chunk_bytes", lambda *_: 1 << 14)  # so that they are not parsed as one
    source, options = write_csv_files(tmp_path / "csv", 12_000, files=40), {"shard_rows": 3000, "block_rows": 100}
    written = stopped(source, tmp_path / "out", **options, threads=1)
    (source / "part-39.csv").write_text((source / "part-39.csv").read_text().replace("row", "changed"))
    assert_as_unbroken(source, tmp_path / "out", **options)
    assert kept(written) == 3


@pytest.mark.parametrize("other", [{"shard_rows": 90}, {"types": {"id": "float64"}}, {"where": "id > 5"}])
def test_shards_made_with_other_options_are_not_kept(source, tmp_path, other):
    stopped(source, tmp_path / "out")
    assert_as_unbroken(source, tmp_path / "out", **other)


@pytest.mark.parametrize("damage", ["block", "end", "gone", "note"])
def test_a_finished_shard_that_was_damaged_since_is_written_again(source, tmp_path, damage):
    written = stopped(source, dest := tmp_path / "out")
    path = next(dest.glob("*shard-000001.tar.note" if damage == "note" else "shard-000001.tar"))
    data = path.read_bytes()
    path.unlink()
    if damage != "gone":
        changed = {"block": data[:600] + b"?" + data[601:], "end": data[:-1] + b"?"}
        path.write_bytes(changed.get(damage) or data.replace(b'"rows": 100', b'"rows": 101'))
    assert_as_unbroken(source, dest)
    assert kept(written) == 1


def test_an_overwrite_takes_nothing_over_from_a_killed_append_of_the_same_files(source, tmp_path):
    csv2wds.convert(numbered(100, 1000), before := tmp_path / "before")
    options = {"shard_rows": 150, "shuffle": True}
    expected = csv2wds.convert(source, tmp_path / "unbroken", **options).to_arrow()
    for dest in kills(source, tmp_path / "{}", options | {"append": True}, before):
        assert csv2wds.convert(source, dest, **options, overwrite=True).to_arrow() == expected
        assert len(files_in(dest)) == len(files_in(tmp_path / "unbroken"))
        assert min(stamps(dest)).read_bytes() == (tmp_path / "unbroken/shard-000000.tar").read_bytes()


def test_a_full_disk_leaves_the_old_dataset_and_a_rerun_finishes(tmp_path):
    frame = numbered(400).assign(
        name=lambda rows: [random.Random(row).randbytes(200 * (row >= 300)).hex() + "x" for row in rows.id]
    )
    frame.to_csv(source := tmp_path / "a.csv", index=False)
    csv2wds.convert(numbered(10), dest := tmp_path / "out")
    old, unbroken = datasets(files_in(dest)), shutil.copytree(dest, tmp_path / "unbroken")
    for room in (0, 1000, 15_000):
        with pytest.raises(csv2wds.Error, match="cannot write: File too large"), full_disk(room):
            csv2wds.convert(source, dest, overwrite=True, **SHARDS)
        assert datasets(files_in(dest)) == old
        assert not list(dest.glob("*unfinished*"))
    written = stamps(dest)
    for folder in (dest, unbroken):
        csv2wds.convert(source, folder, overwrite=True, **SHARDS)
    assert files_in(dest) == files_in(unbroken)
    assert kept(written) == 3


@pytest.mark.parametrize("last", ["shard-000003.tar", "manifest.json"])
def test_s3_going_away_leaves_the_old_dataset_and_a_rerun_finishes(any_s3, source, tmp_path, short_lease, last):
    def gone(request):
        outage.extend([True] * (request.method == "PUT" and request.path.endswith(f"/{last}")))
        return "reset" if outage else None

    for dest in (any_s3.url, tmp_path / "unbroken"):
        csv2wds.convert(numbered(10), dest, storage_options=any_s3.options)
    old, outage = datasets(files_on(any_s3)), []
    with Proxy(any_s3.endpoint, gone) as proxy:
        options = {"overwrite": True, "storage_options": through(proxy, any_s3, retry_seconds=0.05), **SHARDS}
        with pytest.raises(csv2wds.Error, match="the connection broke"):
            csv2wds.convert(source, any_s3.url, **options)
        assert datasets(files_on(any_s3)) == old
        proxy.faults, proxy.log = 0, []
        for dest in (any_s3.url, tmp_path / "unbroken"):
            csv2wds.convert(source, dest, **options)
    assert files_on(any_s3) == files_in(tmp_path / "unbroken")
    assert not [each for each in proxy.log if each.method == "PUT" and each.path.endswith("/shard-000002.tar")]
