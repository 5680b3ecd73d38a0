"""The compiled search for a block's members gives what the portable one does, or declines."""

import tarfile

import numpy as np
import pytest

from csv2wds import kernels
from csv2wds.shards import tar
from csv2wds.shards.samples import BlockMembers
from tests.files.support import members_of, write_tar

pytestmark = pytest.mark.skipif(not kernels.COMPILED, reason="the kernels are not compiled")


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_both_paths_agree_on_sound_and_on_damaged_blocks(tmp_path, monkeypatch, format):
    members = [*members_of(range(3), "v1.0/", size=600), ("3.Seg.PNG", b""), ("4.jpg", b"x")]
    whole = write_tar(tmp_path / "a.tar", members, format).read_bytes().rstrip(b"\0")
    whole, rng, taken = whole + bytes(-len(whole) % 512), np.random.default_rng(format), []
    monkeypatch.setattr(kernels, "COMPILED", False)
    for damage in [0, *rng.integers(1, 4, 1500)]:
        block = bytearray(whole[: rng.integers(len(whole))] if damage == 3 else whole)
        for _ in range(damage % 3):
            place = 512 * rng.integers(len(block) // 512) + rng.choice([*range(16), *range(124, 136), 156, 345])
            block[place] = rng.choice(list(b"\0 ./_0178xLJj\x80"))
        if found := kernels.native.find_members(memoryview(block)):
            np.testing.assert_equal(found, tuple(BlockMembers.of(memoryview(block))))
        taken.append(bool(found))
    assert taken[0] and 200 < sum(taken) < 1300


def test_both_paths_write_the_same_members(monkeypatch):
    contents = [b"", None, b"x", memoryview(bytes(range(256)) * 2), bytes(513)]
    columns = [(["a.b" * 20, "jpg", None, "x", "y"], contents), (["json"] * 5, contents[::-1])]
    compiled = tar.members("7-000001-", 98, columns)
    monkeypatch.setattr(kernels, "COMPILED", False)
    assert compiled == tar.members("7-000001-", 98, columns)
