import numpy as np
import pyarrow as pa
import pytest

from csv2wds.hashing import hash_values, permutation


def test_every_byte_of_a_value_and_its_length_change_its_hash():
    values = [
        "",
        "\0",
        "\0\0",
        "ab",
        "ba",
        *("x" * at + letter + "x" * (20 - at) for at in range(21) for letter in "abc"),
    ]
    assert len(set(hash_values(pa.array(values)))) == len(values)


def test_a_values_hash_does_not_depend_on_its_neighbours_or_its_type():
    values = pa.array(["12", "", "é" * 40, "7", None, "abc"])
    alone = [hash_values(values[at : at + 1])[0] for at in range(len(values))]
    assert hash_values(values).tolist() == alone
    assert hash_values(pa.chunked_array([[12], [7]])).tolist() == [alone[0], alone[3]]


def test_a_permutation_puts_any_item_anywhere_equally_often():
    places = np.array([permutation(seed, 5) for seed in range(5000)])
    assert (np.sort(places) == np.arange(5)).all()
    assert all(abs(np.bincount(column) - 1000).max() < 120 for column in places.T)


@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 21])
@pytest.mark.parametrize("gaps", [[], ["", None]])
def test_values_of_one_length_hash_as_they_do_among_others(width, gaps):
    values = ["a" * width, *gaps, "b" * (width - 1) + "c"]
    among_others = hash_values(pa.array([*values, "x" * 30]), seed=5)[:-1]
    assert hash_values(pa.array(["first", *values])[1:], seed=5).tolist() == among_others.tolist()
