"""What is particular to a folder on disk."""

import errno
import os
import threading

import pytest

from csv2wds import Error
from csv2wds.storage import open_store


@pytest.mark.parametrize("megabytes", [5, 40])
def test_a_failed_write_that_only_an_early_sync_is_told_of_leaves_no_file(tmp_path, monkeypatch, megabytes):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fsync(_):
        if failures and threading.current_thread() is not threading.main_thread():
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(Error, match="cannot write: Input/output"), open_store(str(tmp_path)).create("a") as write:
        for _ in range(megabytes):
            write(bytes(1 << 20))
    assert not list(tmp_path.iterdir())
