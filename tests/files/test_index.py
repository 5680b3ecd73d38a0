"""`csv2wds index`."""

import gzip
import json
import pickle
import tarfile

import braceexpand
import pandas as pd
import pytest
import webdataset as wds
from hypothesis import given, settings
from hypothesis import strategies as st

import csv2wds
from csv2wds import Dataset, Error, Loader
from csv2wds.conversion.indexing import reading
from tests.files.support import assert_promises, content, members_of, snapshot, write_tar
from tests.support.processes import command

FORMATS = {"ustar": tarfile.USTAR_FORMAT, "pax": tarfile.PAX_FORMAT, "gnu": tarfile.GNU_FORMAT}


def header(name, kind):
    made = tarfile.TarInfo(name)
    made.type, made.linkname = kind, "0.jpg" * (kind != tarfile.DIRTYPE)
    return made


@pytest.fixture
def tars(tmp_path, monkeypatch):
    """101 samples in tars of very different sizes, one in each format, with keys too long for a plain header."""
    monkeypatch.setattr(reading, "FILE_BLOCK_BYTES", 30_000)
    for number, (rows, format) in enumerate(
        zip((range(1), range(1, 80), range(80, 101)), FORMATS.values(), strict=True)
    ):
        members = [header("./v1.0", tarfile.DIRTYPE), *members_of(rows, f"./v1.0/{'é' * 50}/")]
        write_tar(tmp_path / f"tars/shard-{number:06d}.tar", members, format)
    return tmp_path / "tars"


def index_of(folder, members, *flags, **options):
    return command("index", write_tar(folder / "a.tar", members), *flags, **options)


def test_indexed_tars_keep_every_promise_and_stay_as_they_were(tars):
    before = snapshot(tars)
    said = command("index", tars / "shard-{000000..000002}.tar").stdout
    assert snapshot(tars).items() > before.items()
    data = Dataset(tars)
    assert data.to_arrow(["jpg", "cls", "id"]).to_pylist() == [
        {"jpg": content(row), "cls": row % 3, "id": row} for row in range(101)
    ]
    assert (data.stats["cls"].values, data.stats["id"].mean) == ({0: 34, 1: 34, 2: 33}, 50)
    assert_promises(tars, 101, "jpg")
    assert "101 rows, 4 columns, 3 shards" in command("info", tars).stdout
    assert "is sound" in command("verify", tars).stdout
    exec(said.partition("Load it with:")[2], printed := {})
    assert len(printed["files"]) == len(printed["y"])


@pytest.mark.slow
def test_workers_load_indexed_tars(tars):
    command("index", tars)
    assert_promises(tars, 101, "jpg", num_workers=2)


def test_the_index_is_the_same_however_the_tars_are_named_and_on_any_threads(tars, monkeypatch):
    command("index", tars, "--threads", 1)
    first = snapshot(tars)
    monkeypatch.chdir(tars)
    for names in (["*.tar"], ["."], [*sorted(tars.glob("*.tar")), "./shard-000001.tar"]):
        command("index", *names, "--overwrite", "--threads", 3)
        assert snapshot(tars) == first


def test_tars_in_several_folders_are_indexed_in_the_one_above(tmp_path):
    paths = [tmp_path / name for name in ("b/x 1.tar", "a/deep/y.tar", "a/z-10.tar")]
    for row, path in enumerate(paths):
        write_tar(path, members_of([row]))
    command("index", *paths)
    assert [row["id"] for row in Dataset(tmp_path)] == [0, 1, 2]
    assert list(braceexpand.braceexpand(Dataset(tmp_path).pattern)) == list(map(str, paths))


def test_an_index_elsewhere_needs_both_places_named(tars, tmp_path, web):
    server, before, index = web(tars), snapshot(tars), tmp_path / "index"
    pattern = f"{server.url}/shard-{{000000..000002}}.tar?key=secret"
    assert "can only be read. Pass -o" in command("index", pattern, expect=2).stderr
    said = command("index", pattern, "-o", index).stdout
    assert sum(request.sent for request in server.log) <= sum(map(len, before.values())) + 6  # It is read once.
    assert f'"{index}#tars={server.url}"' in said
    assert "secret" not in said + (index / "manifest.json").read_text()
    server.log.clear()
    with pytest.raises(Error, match=f"Name their folder too, as in '{index}#tars={server.url}'"):
        Loader(index, 8)
    assert not server.log
    for url in (f"{index}#tars={server.url}?key=secret", f"{web(index).url}#tars={tars}"):
        assert_promises(url, 101, "jpg")
        assert "is sound" in command("verify", url).stdout
        assert pickle.loads(pickle.dumps(Dataset(url)))[100] == Dataset(Dataset(url).url)[100]
    assert snapshot(tars) == before


@pytest.mark.slow
def test_tars_on_s3_are_indexed_in_place(tars, any_s3, monkeypatch):
    for path in tars.iterdir():
        any_s3.client.upload_file(str(path), any_s3.bucket, f"{any_s3.prefix}/{path.name}")
    monkeypatch.setenv("AWS_ENDPOINT_URL", any_s3.endpoint)
    for name in ("", "/shard-*.tar", "/shard-{000000..000002}.tar"):
        command("index", any_s3.url + name, "--overwrite")
        assert len(Dataset(any_s3.url)) == 101
    assert_promises(any_s3.url, 101, "jpg")


def test_no_flag_changes_or_deletes_indexed_tars(tars, tmp_path):
    command("index", tars)
    before, frame = snapshot(tars), pd.DataFrame({"id": [1]})
    for write in (
        lambda: csv2wds.convert(frame, tars, overwrite=True),
        lambda: csv2wds.convert(frame, tars, append=True),
        lambda: csv2wds.map_batches(tars, tars, lambda batch: batch["id"], 8, overwrite=True),
    ):
        with pytest.raises(Error, match="holds an index of tars"):
            write()
    assert "Pass --overwrite to replace it" in command("index", tars, expect=1).stderr
    assert snapshot(tars) == before
    command("index", tars / "shard-000001.tar", "--overwrite")
    assert (len(Dataset(tars)), len(list(tars.glob("index-*")))) == (79, 1)
    (tars / "manifest.json").write_text('{"format":"csv2wds"')
    csv2wds.convert(frame, tars, overwrite=True)
    csv2wds.convert(frame, tars, overwrite=True)
    assert all(snapshot(tars)[name] == before[name] for name in before if name.endswith(".tar"))


def test_a_converted_dataset_is_not_replaced_by_an_index(tmp_path):
    csv2wds.convert(pd.DataFrame({"id": [1]}), tmp_path, layout="rows")
    assert "is a converted dataset" in command("index", tmp_path, "--overwrite", expect=1).stderr


@pytest.mark.parametrize("name", ["../a.tar", "/a.tar", "b/../../a.tar", "..\\a.tar", "http://127.0.0.1:9/a.tar"])
def test_a_manifest_cannot_point_outside_its_folder(tmp_path, name):
    index_of(tmp_path, members_of([0]))
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["shards"][0]["name"] = name
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(Error, match="is not the name of a shard in this folder"):
        Dataset(tmp_path)


def test_a_tar_that_changes_afterwards_is_found_out(tars):
    command("index", tars)
    write_tar(tars / "shard-000002.tar", members_of(range(81, 102)))
    assert "shard-000002.tar" in command("verify", tars, expect=1).stdout
    with pytest.raises(Error, match=r"shard-000002\.tar, block .*csv2wds verify"):
        list(Loader(tars, 8))


def test_each_extension_is_a_column_and_nothing_is_unpickled(tmp_path):
    members = [("a.JPG", b"1"), ("a.txt", "hé".encode()), ("a.seg.png", b""), ("README", b"x"), ("._a.jpg", b"x")]
    members += [("b.pkl", b"cos\nabort\n(tR."), ("b.cls", b" -7\n"), ("b.json", b'{"jpg": "b.jpg", "cls": 2, "": 1}')]
    assert "Passed over 2 files" in index_of(tmp_path, members).stderr
    assert Dataset(tmp_path).to_arrow().to_pydict() == {
        "jpg": [b"1", None],
        "txt": ["hé", None],
        "seg.png": [b"", None],
        "pkl": [None, b"cos\nabort\n(tR."],
        "cls": [None, -7],
        "json.jpg": [None, "b.jpg"],
        "json.cls": [None, 2],
        "json.": [None, 1],
        "__key__": ["a", "b"],
    }
    command("verify", tmp_path)


@pytest.mark.parametrize(
    ("values", "kind", "loaded"),
    [
        ([1, 2.5, None], "float64", None),
        ([[], [1, None], [0.5]], "float64[]", None),
        ([True, None, False], "bool", None),
        ([["a"], [], None], "string[]", None),
        ([None, None, None], "string", None),
        (["Infinity", "a", "a"], "string", None),
        ([1.5, float("nan"), float("inf")], "float64", [1.5, None, float("inf")]),
        ([2**53 + 1, 0.5, None], "string", ["9007199254740993", "0.5", None]),
        ([2**64, 1, "x"], "string", ["18446744073709551616", "1", "x"]),
        ([{"a": [1]}, [[1]], True], "string", ['{"a": [1]}', "[[1]]", "true"]),
        ([[1], 1, None], "string", ["[1]", "1", None]),
    ],
)
@pytest.mark.parametrize("apart", [False, True])
def test_a_field_gets_the_type_that_holds_its_values_in_all_tars(tmp_path, values, kind, loaded, apart):
    members = [(f"{row}.json", json.dumps({"x": value}).encode()) for row, value in enumerate(values)]
    for number, some in enumerate([[each] for each in members] if apart else [members]):
        write_tar(tmp_path / f"{number}.tar", some)
    said = command("index", tmp_path).stderr
    assert ("nested, or of no one type" in said) == (kind == "string" and loaded is not None)
    data = Dataset(tmp_path)
    assert [row["x"] for row in data] == (loaded or values)
    converted = csv2wds.convert(data.to_arrow(), tmp_path / "converted")
    ours, theirs = (json.loads(command("info", "--json", each.url).stdout)["columns"][0] for each in (data, converted))
    assert ours["type"] == kind
    assert ours == theirs | ({"distinct": None} if loaded and kind == "string" else {})
    command("verify", tmp_path)


names = st.lists(st.text("ab_é -", min_size=1, max_size=60).map("k".__add__), min_size=1, max_size=3).map("/".join)
members = st.dictionaries(st.sampled_from(["jpg", "seg.png", "npy"]), st.binary(max_size=1100), min_size=1)


@settings(max_examples=25)
@given(st.dictionaries(names, members, min_size=1, max_size=6), st.sampled_from(["pax", "gnu"]))
def test_the_samples_are_those_that_webdataset_reads(tmp_path_factory, samples, format):
    folder = tmp_path_factory.mktemp("tars")
    files = [(f"{key}.{extension}", value) for key, sample in samples.items() for extension, value in sample.items()]
    command("index", path := write_tar(folder / "a.tar", files, FORMATS[format]))
    with open(path, "rb") as stream:
        stock = list(
            wds.tariterators.group_by_keys(wds.tariterators.tar_file_expander([{"url": "", "stream": stream}]))
        )
    assert [{name: value for name, value in row.items() if value is not None} for row in Dataset(folder)] == [
        {name: value for name, value in sample.items() if name == "__key__" or name[:2] != "__"} for sample in stock
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_tar_that_is_cut_anywhere_is_refused(tmp_path, format):
    path = write_tar(tmp_path / "a.tar", members_of([20], "x" * 110 + "/"), FORMATS[format])
    whole = path.read_bytes()
    for size in range(0, len(whole.rstrip(b"\0")) + 1024, 256):
        path.write_bytes(whole[:size])
        assert "a.tar is cut short" in command("index", path, expect=1).stderr
    assert [each.name for each in tmp_path.iterdir()] == ["a.tar"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (gzip.compress, "is compressed, so a sample cannot be read without all before it. Unpack it with `gzip -d`"),
        (lambda tar: tar + tar, "join them with `tar --concatenate`"),
        (lambda tar: tar.replace(b"0.cls", b"1.cls"), "the header at byte 1,024 is damaged"),
        (lambda tar: b"id,label\n" * 200, "not a tar"),
    ],
)
def test_what_is_no_plain_tar_is_refused_with_advice(tmp_path, spoil, message):
    path = write_tar(tmp_path / "a.tar", members_of([0]))
    path.write_bytes(spoil(path.read_bytes()))
    assert message in command("index", tmp_path, expect=1).stderr


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("a.jpg", b""), ("a.JPG", b"")], "sample 'a' has two members with the extension 'jpg'"),
        ([("a.jpg", b""), ("b.jpg", b""), ("a.cls", b"1")], "`tar --sort=name`"),
        ([("0.jpg", b""), header("1.jpg", tarfile.LNKTYPE)], "'1.jpg' is a link"),
        ([("README", b"")], "hold no samples"),
        ([("a.json", json.dumps(dict.fromkeys(map(str, range(2001)))).encode())], "pass --bytes json"),
    ],
)
def test_samples_that_cannot_be_read_rightly_are_refused_with_advice(tmp_path, members, message):
    assert message in index_of(tmp_path, members, expect=1).stderr


@pytest.mark.parametrize(
    ("extension", "value"), [("cls", b"cat"), ("txt", b"\xff"), ("json", b"[1]"), ("json", b'{"a": "\\ud800"}')]
)
def test_a_member_that_is_not_of_its_type_can_be_taken_as_bytes(tmp_path, extension, value):
    said = index_of(tmp_path, [(f"a.{extension}", value)], expect=1).stderr
    assert f"a.tar: the .{extension} of sample 'a' is not" in said and f"pass --bytes {extension}" in said
    command("index", tmp_path, "--bytes", extension)
    assert list(Dataset(tmp_path)) == [{extension: value, "__key__": "a"}]


def test_a_sample_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_FILE_BYTES", 1 << 20)
    assert "takes over 1 MiB" in index_of(tmp_path, [("a.mp4", bytes(8 << 20))], expect=1).stderr


def test_tars_with_no_index_give_all_their_members_and_point_to_the_command(tars):
    with pytest.raises(Error, match="csv2wds index"):
        Loader(tars / "*.tar", 8)
    for batch in Loader(tars / "*.tar", 8, resample=True, steps_per_epoch=3):
        assert batch["jpg"] == list(map(content, batch["id"].tolist()))
        assert batch["cls"].tolist() == (batch["id"] % 3).tolist()


def test_tars_with_no_index_need_no_json_and_warn_of_members_that_come_late(tmp_path):
    write_tar(tmp_path / "0.tar", [("a.jpg", b"1"), ("a.txt", b"one"), ("a.cls", b"cat")])
    write_tar(tmp_path / "1.tar", [("b.png", b"2"), ("b.txt", b"two")])
    with pytest.warns(UserWarning, match=r"1\.tar has \.png members, which are not loaded"):
        (batch,) = Loader(tmp_path / "*.tar", 16, resample=True, steps_per_epoch=1)
    assert set(zip(*batch.values(), strict=True)) == {(b"1", "one", b"cat"), (None, "two", None)}


@pytest.mark.parametrize("folder", ["cat", "é" * 60])
def test_the_key_is_a_column_whatever_the_json_holds(tmp_path, folder):
    index_of(tmp_path, [(f"{folder}/1.jpg", b"a"), (f"{folder}/1.json", b'{"__key__": 5}'), ("dog/2.jpg", b"b")])
    data = Dataset(tmp_path)
    assert data.schema.names == ["jpg", "json.__key__", "__key__"]
    assert next(iter(Loader(data, 2, shuffle=False)))["__key__"] == [f"{folder}/1", "dog/2"]
    assert data.filter("__key__ == dog/2")[0]["jpg"] == b"b"


def test_names_with_dots_that_become_one_sample_get_a_notice(tmp_path):
    said = index_of(tmp_path, [(f"cat.{number}.jpg", b"x") for number in range(30)]).stderr
    assert "30 members that end in .jpg" in said and "first dot" in said
