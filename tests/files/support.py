"""Files and tars whose content follows from the number of their row."""

import io
import tarfile

import numpy as np

from tests.support import promises


def content(row, size=2000):
    return np.random.default_rng(row).bytes(1 + row * 37 % size)


def write_files(folder, rows, name="labels.csv", size=2000):
    """Write a file for each of these rows, and a CSV that names them. Return its path."""
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    for row in rows:
        (folder / f"pictures/{row}.JPG").write_bytes(content(row, size))
    (folder / name).write_text("id,path,label\n" + "".join(f"{row},pictures/{row}.JPG,{row % 3}\n" for row in rows))
    return folder / name


def write_tar(path, members, format=tarfile.USTAR_FORMAT):
    """`members` are pairs of a name and a content, or whole headers."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
                continue
            header = tarfile.TarInfo(member[0])
            header.size, header.mtime = len(member[1]), 1.5 if format == tarfile.PAX_FORMAT else 1
            tar.addfile(header, io.BytesIO(member[1]))
    return path


def members_of(rows, prefix="", size=2000):
    for row in rows:
        yield f"{prefix}{row}.jpg", content(row, size)
        yield f"{prefix}{row}.cls", b"%d" % (row % 3)
        yield f"{prefix}{row}.json", b'{"id": %d}' % row


def read_tar(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_promises(source, rows, column, size=2000, **options):
    """Equal steps and each sample once with its own file, also across a resume on another number of ranks."""

    def checked(batch):
        assert batch[column] == [content(row, size) for row in batch["id"].tolist()]
        return batch

    options = {"batch_size": 7, "transform": checked, **options}
    job = promises.loaders(source, 3, **options)
    first = promises.run(job, 2)
    promises.assert_once(rows, first, promises.run(promises.loaders(source, 2, promises.state_of(job), **options)))
