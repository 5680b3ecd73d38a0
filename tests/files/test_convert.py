"""`convert --files` and `--member`."""

import json
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import csv2wds
from csv2wds import Error, convert
from csv2wds.conversion import packed_files
from csv2wds.errors import UsageError
from csv2wds.shards.commit import Destination
from tests.files.support import assert_promises, content, read_tar, snapshot, write_files
from tests.support.processes import command, python

FILES = {"files": {"image": "path"}}


def images(data):
    table = data.to_arrow(["id", "image"])
    return list(zip(table["id"].to_pylist(), table["image"].to_pylist(), strict=True))


def expected(rows):
    return [(row, content(row)) for row in rows]


def test_the_command_packs_each_file_with_its_label_and_its_row(tmp_path):
    csv, out = write_files(tmp_path, range(20)), tmp_path / "out"
    said = command("convert", csv, "-o", out, "--files", "image=path", "--member", "cls=label").stdout
    members = read_tar(out / "shard-000000.tar")
    assert list(members)[-3:] == ["000000000019.jpg", "000000000019.cls", "000000000019.json"]
    assert (members["000000000019.jpg"], members["000000000019.cls"]) == (content(19), b"1")
    assert json.loads(members["000000000019.json"]) == {"id": 19, "path": "pictures/19.JPG", "label": 1, "image": "jpg"}
    assert "is sound" in command("verify", out).stdout
    exec(said.partition("Load it with:")[2], printed := {})
    assert sorted(printed["files"]) == sorted(map(content, range(20)))


@pytest.mark.parametrize("layout", ["rows", "blocks"])
def test_packed_files_keep_every_promise(tmp_path, layout):
    data = convert(write_files(tmp_path, range(101)), tmp_path / "out", layout=layout, block_rows=6, **FILES)
    assert_promises(data, 101, "image")


def test_the_shards_do_not_depend_on_threads_or_on_which_files_count_as_large(tmp_path, monkeypatch):
    csv = write_files(tmp_path, range(150))
    convert(csv, tmp_path / "a", threads=1, shard_size="100kB", **FILES)
    for name, value in (("_SMALL_FILE_BYTES", 900), ("_BYTES_AHEAD", 4000), ("_TABLE_BYTES", 3000)):
        monkeypatch.setattr(packed_files, name, value)
    convert(csv, tmp_path / "b", threads=4, shard_size="100kB", **FILES)
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")
    assert images(csv2wds.Dataset(tmp_path / "b")) == expected(range(150))


def test_each_member_takes_its_files_extension_unless_the_sample_has_it_already(tmp_path):
    pairs = [("a.PNG", "b.png"), ("c.jpg", "d.json"), ("README", "e.nii.gz"), ("", "f.txt"), ("007", "")]
    for name in filter(None, sum(pairs, ())):
        (tmp_path / name).write_text(name)
    (tmp_path / "x.csv").write_text("one,two,note\n" + "".join(f"{a},{b},hé\n" for a, b in pairs))
    files, out = {"image": "one", "mask": "two"}, tmp_path / "out"
    data = convert(tmp_path / "x.csv", out, files=files, members={"txt": "note"}, header=True)
    members = read_tar(out / "shard-000000.tar")
    assert {name[11:]: value.decode() for name, value in members.items() if not value.startswith((b"{", b"h"))} == {
        "0.png": "a.PNG",
        "0.mask.png": "b.png",
        "1.jpg": "c.jpg",
        "1.mask.json": "d.json",
        "2.bin": "README",
        "2.nii.gz": "e.nii.gz",
        "3.mask.txt": "f.txt",
        "4.bin": "007",
    }
    assert members["000000000003.txt"] == "hé".encode()
    assert [(row["image"], row["mask"]) for row in data] == [tuple(x.encode() or None for x in pair) for pair in pairs]


def test_members_need_no_files_and_a_missing_value_has_none(tmp_path):
    frame = pd.DataFrame({"text": ["a\0b", None], "flag": [True, False], "blob": [b"x", b"y"]})
    members = {"txt": "text", "cls": "flag", "jpg": "blob"}
    data = convert(frame, tmp_path / "with", members=members)
    found = {name[11:]: value for name, value in read_tar(tmp_path / "with/shard-000000.tar").items()}
    assert [found[name] for name in ("0.txt", "0.cls", "1.cls", "1.jpg")] == [b"a\0b", b"1", b"0", b"y"]
    assert "1.txt" not in found
    text_only = convert(data, tmp_path / "text", exclude="blob", members={"txt": "text"})
    assert list(text_only) == [{"text": "a\0b", "flag": True}, {"text": None, "flag": False}]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"columns": ["label", "id"]}, ["label", "id", "image"]),
        ({"columns": ["image", "i*"], "where": "label < 9"}, ["id", "image"]),
        ({"exclude": "path"}, ["id", "label", "image"]),
        ({"files": {"image": "PATH"}}, ["id", "path", "label", "image"]),
        ({"files": {"path": "path"}}, ["id", "label", "path"]),
        ({"files": {"path": "path"}, "columns": ["id"]}, ["id", "path"]),
    ],
)
def test_the_paths_need_not_be_stored_and_an_append_takes_the_same_flags(tmp_path, options, names):
    convert(write_files(tmp_path, range(5)), tmp_path / "out", **FILES | options)
    data = convert(write_files(tmp_path, range(5, 9), "more.csv"), tmp_path / "out", append=True, **FILES | options)
    assert data.schema.names == names
    assert [(row["id"], row[names[-1]]) for row in data] == expected(range(9))


def test_files_are_shuffled_sorted_and_split_as_their_rows_are(tmp_path):
    csv = write_files(tmp_path, range(90))
    for options in ({"shuffle": True}, {"sort_by": "label", "split_by": "id"}):
        options |= {"split": "train=0.7,val=0.3", "overwrite": True}
        plain, packed = convert(csv, tmp_path / "plain", **options), convert(csv, tmp_path / "out", **options, **FILES)
        for name, data in packed.items():
            assert images(data) == expected(plain[name].to_arrow()["id"].to_pylist())
            assert "000000000000.jpg" in read_tar(data.pattern)


def test_the_files_of_rows_that_are_left_out_are_not_read(tmp_path):
    csv = write_files(tmp_path, range(9))
    (tmp_path / "pictures/4.JPG").unlink()
    assert images(convert(csv, tmp_path / "out", where="label != 1", **FILES)) == expected([0, 2, 3, 5, 6, 8])


def test_a_late_cell_that_changes_a_type_starts_the_run_again(tmp_path):
    csv = write_files(tmp_path, range(3))
    csv.write_text(csv.read_text() + "9,,1\n" * 60_000 + "2,pictures/2.JPG,many\n")
    data = convert(csv, tmp_path / "out", drop_missing="image", **FILES)
    assert (images(data), data[-1]["label"]) == (expected([0, 1, 2, 2]), "many")


def test_an_append_keeps_the_members_and_the_counts_that_others_read(tmp_path):
    out = tmp_path / "out"
    convert(write_files(tmp_path, range(5)), out, shard_rows=3, members={"cls": "label"}, **FILES)
    more = write_files(tmp_path, range(5, 9), "more.csv")
    for options, message in (({}, "--files image=path"), ({**FILES, "members": {"txt": "id"}}, "--member cls=label")):
        with pytest.raises(Error, match=f"was made with `{message}`"):
            convert(more, out, append=True, **options)
    convert(more, out, append=True, **FILES)
    assert read_tar(out / "shard-000002.tar")["000000000008.cls"] == b"2"
    sizes = {"shard-000000.tar": 3, "shard-000001.tar": 2, "shard-000002.tar": 4}
    assert json.loads((out / "sizes.json").read_text()) == sizes
    assert json.loads((out / "_info.json").read_text())["splits"] == {
        "train": {"name": "train", "num_samples": 9, "filenames": list(sizes), "shard_lengths": [3, 2, 4]}
    }
    convert(more, out, overwrite=True)
    assert [path.name for path in out.glob("*.json")] == ["manifest.json"]


def test_a_sizes_file_that_is_not_ours_is_never_replaced(tmp_path):
    (tmp_path / "sizes.json").write_text("mine")
    with pytest.raises(Error, match=r"sizes\.json would be replaced"):
        convert(write_files(tmp_path / "in", range(3)), tmp_path, **FILES)
    convert(tmp_path / "in/labels.csv", tmp_path)
    assert (tmp_path / "sizes.json").read_text() == "mine"


@pytest.mark.parametrize("change", ["nothing", "a file returns", "a file is rewritten", "most files vanish"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_stopped_run_is_finished_as_if_it_had_begun_now(tmp_path, monkeypatch, caplog, change, shuffle):
    sources = [write_files(tmp_path, range(10)), write_files(tmp_path, range(10, 40), "more.csv")]
    options = {"shard_rows": 8, "on_bad_rows": "quarantine", "shuffle": shuffle, **FILES}
    (tmp_path / "pictures/12.JPG").unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Destination, "commit", lambda *_, **__: 1 / 0)
        convert(sources, tmp_path / "out", **options)
    for row in {"a file returns": [12], "a file is rewritten": range(8)}.get(change, ()):
        (tmp_path / f"pictures/{row}.JPG").write_bytes(b"new")
    for row in range(13, 40) if change == "most files vanish" else ():
        (tmp_path / f"pictures/{row}.JPG").unlink()
    convert(sources, tmp_path / "out", **options)
    assert "keeping 4 finished shards" in caplog.text
    assert ("written again" in caplog.text) == (change != "nothing")
    convert(sources, tmp_path / "fresh", **options)
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "fresh")


def test_frames_and_datasets_name_files_under_a_given_root(tmp_path):
    frame = pd.read_csv(write_files(tmp_path, range(6)))
    with pytest.raises(UsageError, match="--files-root"):
        convert(frame, tmp_path / "out", **FILES)
    (tmp_path / "pictures/4.JPG").unlink()
    for source in (frame, convert(frame, tmp_path / "paths")):
        with pytest.raises(Error, match=r", row 4: 'pictures/4\.JPG' in column 'path' is not in"):
            convert(source, tmp_path / "out", files_root=tmp_path, overwrite=True, **FILES)
        data = convert(source, tmp_path / "out", files_root=tmp_path, overwrite=True, on_bad_rows="quarantine", **FILES)
        assert images(data) == expected([0, 1, 2, 3, 5])


def test_each_source_starts_from_its_own_folder(tmp_path):
    for number in range(2):
        write_files(tmp_path / f"in/{number}", range(3 * number, 3 * number + 3))
    assert images(convert(tmp_path / "in/*/labels.csv", tmp_path / "out", **FILES)) == expected(range(6))


def test_a_dry_run_shows_sizes_and_writes_nothing(tmp_path):
    said = command("convert", write_files(tmp_path, range(3)), "--dry-run", "--files", "image=path").stdout
    assert "<38 B>" in said and "extension" not in said
    assert sorted(os.listdir(tmp_path)) == ["labels.csv", "pictures"]


def test_a_label_that_other_readers_would_choke_on_gets_a_notice(tmp_path, caplog):
    convert(pa.table({"label": ["cat"]}), tmp_path, member={"cls": "label"})
    assert "take a .cls member for an integer" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--files path", "write NAME=COL"),
        ("--files a=path --files a=id", "each name once"),
        ("--files image=pth", "--files: there is no column 'pth'. Did you mean 'path'"),
        ("--files label=path", "has a column 'label' already"),
        ("--files-root .", "needs --files"),
        ("--files image=path --files-root /no/such/folder", "is not a folder"),
        ("--files image=path --sort-by image", "column 'image' is bytes"),
        ("--member cls=lable", "--member: there is no column 'lable'"),
        ("--member json=label", "not json"),
        ("--member ../x=label", "cannot be the extension"),
        ("--member cls=label --layout blocks", "needs the rows layout"),
    ],
)
def test_wrong_flags_say_what_to_do(tmp_path, flags, message):
    arguments = ["convert", write_files(tmp_path, range(3)), "-o", tmp_path / "out", *flags.split()]
    usage = any(word in message for word in ("NAME", "once", "needs", "json", "extension"))
    assert message in command(*arguments, expect=1 + usage).stderr


@pytest.mark.slow
def test_a_run_that_is_killed_at_any_step_is_finished_by_the_same_command(tmp_path):
    csv, options = write_files(tmp_path, range(6)), {"shard_rows": 3, "members": {"cls": "label"}, **FILES}
    convert(csv, tmp_path / "whole", **options)
    job = json.dumps([str(csv), str(tmp_path / "killed-{}"), options, None, None])
    killed = python("-m", "tests.faults.killer", job, env={"TMPDIR": str(tmp_path)}).stdout.split()
    assert len(killed) > 10
    for dest in killed[:-1]:  # The last had only its lock left to delete.
        convert(csv, dest, **options)
        assert snapshot(Path(dest)) == snapshot(tmp_path / "whole")
