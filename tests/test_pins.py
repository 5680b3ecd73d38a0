"""For the sources and arguments that 0.1.0 took, the types, rows, stored bytes, batches and states stay the same."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.pins import Recorder

pytestmark = pytest.mark.slow

PINS = json.loads((Path(__file__).parent / "released/0.1.0/pins.json").read_text())


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    return Recorder(tmp_path_factory.mktemp("pins"))


def comparable(digests):
    """pyarrow writes its version into each block. tools/constraints.txt has the one that the bytes are pinned on."""
    same_writer = pa.__version__ == PINS["pyarrow"]
    return {key: value for key, value in digests.items() if same_writer or not key.startswith("bytes")}


@pytest.mark.parametrize("case", PINS["conversions"])
def test_a_conversion_stores_what_the_first_release_stored(recorder, case):
    assert comparable(recorder.conversion(case)) == comparable(PINS["conversions"][case])


@pytest.mark.parametrize("case", PINS["loaders"])
def test_a_loader_gives_the_batches_and_states_of_the_first_release(recorder, case):
    assert comparable(recorder.loading(case)) == comparable(PINS["loaders"][case])
