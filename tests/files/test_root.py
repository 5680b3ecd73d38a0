"""A cell names a file under --files-root, or makes a bad row."""

import json
import os
import re

import pytest

from csv2wds import Error, convert
from csv2wds.ingest import file_roots
from tests.files.support import content, write_files

FILES = {"files": {"image": "path"}}


def convert_cells(folder, cells, **options):
    """Return the contents that were packed, and the reason for each line that was set aside."""
    (folder / "x.csv").write_text("id,path\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)))
    data = convert(folder / "x.csv", folder.parent / "out", on_bad_rows="quarantine", header=True, **FILES, **options)
    lines = [line for path in (folder.parent / "out").glob("quarantine-*") for line in path.read_text().splitlines()]
    return [row["image"] for row in data], {row["line"]: row["reason"] for row in map(json.loads, lines)}


@pytest.fixture
def root(tmp_path):
    """A folder with one picture, beside a folder of like name with a file that must stay private."""
    write_files(tmp_path / "root", [1])
    (tmp_path / "root-private").mkdir()
    (tmp_path / "root-private/diary.txt").write_text("private")
    return tmp_path / "root"


def test_no_cell_leads_out_of_a_local_root(root, web):
    private, other = root.with_name("root-private"), web(root.with_name("root-private"))
    (root / "link.txt").symlink_to(private / "diary.txt")
    (root / "linked").symlink_to(private)
    (root / "alias.jpg").symlink_to("pictures/1.JPG")
    inside = ["pictures/1.JPG", "./pictures/../pictures//1.JPG", root / "pictures/1.JPG", "alias.jpg"]
    inside += [(root / "pictures/1.JPG").as_uri()]
    outside = ["../root-private/diary.txt", private / "diary.txt", (private / "diary.txt").as_uri(), "..", "link.txt"]
    outside += ["linked/diary.txt", "linked/../root-private/diary.txt", f"{other.url}/diary.txt", "../no-such-file"]
    packed, bad = convert_cells(root, inside + outside)
    assert packed == [content(1)] * len(inside)
    assert list(bad) == list(range(2 + len(inside), 2 + len(inside + outside)))
    assert all("outside --files-root" in reason for reason in bad.values())
    assert not other.log


def test_a_wider_root_lets_such_cells_in(root):
    packed, bad = convert_cells(root, ["root-private/diary.txt"], files_root=root.parent)
    assert (packed, bad) == ([b"private"], {})


def test_no_cell_leads_out_of_a_remote_root(root, web):
    server, other = web(root.parent), web(root.parent)
    (root / "a b%.jpg").write_bytes(b"odd")
    inside = ["pictures/1.JPG", f"{server.url}/root/pictures/1.JPG?key=theirs", "a b%.jpg"]
    inside += [f"{server.url}/root/a%20b%25.jpg"]
    outside = ["../root-private/diary.txt", "/root-private/diary.txt", "..\\root-private\\diary.txt"]
    outside += [f"{server.url}/root{way}/diary.txt" for way in ("-private", "/../root-private", "/%2e%2e/root-private")]
    outside += [f"{other.url}/root/pictures/1.JPG?key=secret", root / "pictures/1.JPG"]
    outside += [f"{server.url}@{other.url[7:]}/root/pictures/1.JPG", f"{other.url[5:]}/root/pictures/1.JPG"]
    packed, bad = convert_cells(root, [*inside, *outside, "gone.jpg"], files_root=f"{server.url}/root?key=ours")
    assert packed == [content(1), content(1), b"odd", b"odd"]
    *refused, gone = bad.values()
    assert len(refused) == len(outside) and all("outside --files-root" in reason for reason in refused)
    assert "is not in" in gone and "key=" not in str(bad)
    assert {(request.path[:6], request.query) for request in server.log} == {("/root/", "key=ours")}
    assert not other.log


def test_a_remote_csv_names_files_beside_it(tmp_path, web):
    write_files(tmp_path, range(40), size=3 << 20)
    (tmp_path / "pictures/3.JPG").write_bytes(large := os.urandom(3 << 20))
    data = convert(f"{web(tmp_path).url}/labels.csv", tmp_path / "out", **FILES)
    assert [row["image"] for row in data] == [large if row == 3 else content(row, 3 << 20) for row in range(40)]


@pytest.mark.slow
def test_files_on_s3_are_packed_to_s3(tmp_path, any_s3):
    write_files(tmp_path, range(20))
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        any_s3.client.upload_file(str(path), any_s3.bucket, f"{any_s3.prefix}/in/{path.relative_to(tmp_path)}")
    data = convert(f"{any_s3.url}/in", f"{any_s3.url}/out", storage_options=any_s3.options, **FILES)
    assert [row["image"] for row in data] == list(map(content, range(20)))
    assert {"out/sizes.json", "out/_info.json"} <= set(any_s3.names())


def test_what_is_no_readable_file_is_a_bad_row(root):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    with open(root / "huge.mp4", "wb") as huge:
        huge.truncate(file_roots.MOST_FILE_BYTES + 1)
    packed, bad = convert_cells(root, ["gone.jpg", "pictures", "pipe", "loop", "huge.mp4", "pictures/1.JPG", "x" * 300])
    assert packed == [content(1)]
    reasons = ["is not in", "is a folder", "not a file", "cannot be read", "larger than 512 MiB", "cannot be read"]
    assert all(words in reason for words, reason in zip(reasons, bad.values(), strict=True))


def test_the_error_gives_the_line_also_after_other_bad_rows_and_cells_of_several_lines(root):
    text = 'note,path\n"two\nlines",pictures/1.JPG\n\na,b,c\nlast,gone.jpg\n'
    (root / "x.csv").write_text(text)
    convert(root / "x.csv", root / "out", on_bad_rows="quarantine", header=True, **FILES)
    bad = list(map(json.loads, next(root.glob("out/quarantine-*")).read_text().splitlines()))
    assert [(row["line"], row["text"]) for row in bad] == [(5, "a,b,c"), (6, "last,gone.jpg")]
    (root / "x.csv").write_text(text.replace("a,b,c", "a,"))
    message = f"x.csv, line 6: 'gone.jpg' in column 'path' is not in {root}\n  last,gone.jpg\nCorrect the path"
    with pytest.raises(Error, match=re.escape(message) + ".*--files-root.*--on-bad-rows quarantine"):
        convert(root / "x.csv", root / "out", overwrite=True, header=True, **FILES)
