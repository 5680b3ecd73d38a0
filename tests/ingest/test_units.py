"""Units that are read in other processes give what one reader gives. This tests `Input`, as the engine uses it."""

import csv
import gzip
import io
import pickle
import random
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pytest

from csv2wds import Error
from csv2wds.ingest.input import Findings, WrongTypeGuess
from csv2wds.threads import Pool
from tests.ingest.support import Result, captured_notices, open_files, read_in_chunks, write


def sent(value):
    return pickle.loads(pickle.dumps(value))


def elsewhere(function, items):
    """A `map` that shares nothing with its caller."""
    return [sent(sent(function)(sent(item))) for item in items]


def read_unit(read, unit):
    findings = Findings()
    with Pool(1) as pool:
        # Only the process that reads a row asks for its origin.
        return [replace(rows, origin=None) for rows in read(unit, pool, findings)], findings


def survey_unit(survey, unit):
    with Pool(1) as pool:
        return survey(unit, pool)


def read_apart(path, size, map=elsewhere, **options):
    with captured_notices() as notices:
        files = open_files(path, 200, **options)
        units = files.split(size, map)
        for readings in (1, 2):
            try:
                done = elsewhere(partial(read_unit, files.read), units)
                files.conclude([findings for _, findings in done])
            except WrongTypeGuess:
                files.settle_types(elsewhere(partial(survey_unit, files.survey), units))
            else:
                parts = [part for parts, _ in done for part in parts]
                assert sum(share.bytes_read for part in parts for share in part.shares) == files.size
                return units, Result.of(parts, notices, readings)
    raise AssertionError("the types changed after they were settled")


def assert_same(apart, whole):
    assert apart.table == whole.table
    assert (apart.bad_rows, apart.empty_rows) == (whole.bad_rows, whole.empty_rows)
    assert sorted(apart.notices) == sorted(whole.notices)


@pytest.mark.parametrize("seed", range(12))
def test_a_cut_never_splits_a_row_even_where_quoted_lines_look_like_rows(tmp_path, seed):
    rng = random.Random(seed)
    text, delimiter = io.StringIO(newline=""), rng.choice(",\t")
    writer = csv.writer(text, delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"]))
    text.write("\ufeffA title\n\n")
    writer.writerow(["n", "note"])
    for number in range(120):
        parts = ["x", '"', f"\n5{delimiter}y", "\n", f'\n6{delimiter}"z"\n']
        writer.writerow([number, "x" + "".join(rng.choices(parts, k=rng.choice([0, 0, 2, 40]) * (number > 20)))])
        if seed % 2 and rng.random() < 0.05:
            text.write(rng.choice(["\n", "short\n", f'7{delimiter}"open\n', f'8{delimiter}27" wide\n']))
    path = write(tmp_path, text.getvalue())
    units, apart = read_apart(path, rng.choice([100, 300, 700]), on_bad_rows="quarantine")
    assert len(units) > 3
    assert_same(apart, read_in_chunks(path, None, on_bad_rows="quarantine"))
    assert seed % 2 or apart.columns["n"] == list(range(120))


def test_a_large_file_takes_few_rounds_of_scans(tmp_path):
    path = write(tmp_path, "n,note\n" + "".join(f'{n},"one\ntwo, three\nfour"\n' for n in range(2000)))
    rounds = []
    units, apart = read_apart(path, 2000, lambda function, items: rounds.append(1) or map(function, items))
    assert (len(units), len(apart.table)) == (round(path.stat().st_size / 2000), 2000)
    assert len(rounds) <= 3


def test_small_and_packed_files_are_grouped_and_types_are_settled_over_all_units(tmp_path):
    for number in range(30):
        write(tmp_path, "a,b\n" + f"{number},1\n" * 20, f"{number}.csv")
    write(
        tmp_path, gzip.compress(b"a,b\n" + b"".join(b"%d,1\n" % n for n in range(900)) + b"1.5,caf\xe9\n"), "17a.csv.gz"
    )
    write(tmp_path, '{"a": 1}\n' * 300, "3a.jsonl")
    units, apart = read_apart(tmp_path, 500)
    assert max(len(unit.sources) for unit in units) > 3
    assert (apart.readings, apart.types) == (2, ["double", "string"])
    assert_same(apart, read_in_chunks(tmp_path, 200))


def test_tabs_without_quoting_are_decided_once_for_the_whole_file(tmp_path):
    plain = "1\tplain\n" * 300
    path = write(tmp_path, f'a\tb\n{plain}2\t"open\n{plain}3\t"enclosed"\n{plain}')
    _, apart = read_apart(path, 500)
    assert [row for row in apart.rows if row[0] > 1] == [[2, '"open'], [3, '"enclosed"']]
    assert_same(apart, read_in_chunks(path, None))


def test_an_error_in_a_late_unit_has_its_true_line(tmp_path):
    path = write(tmp_path, "a,b\n" + '1,"x\ny"\n' * 500 + "1,2,3\n" + "1,z\n" * 100)
    with pytest.raises(Error, match="line 1002: 3 cells"):
        read_apart(path, 300)


def test_settling_covers_the_sources_that_were_skipped(tmp_path):
    rows = "1,2\n" * 200
    write(tmp_path, f"a,b\n{rows}x,1\n", "1.csv")
    write(tmp_path, f"a,b\n{rows}1,1.5\n", "2.csv")
    with Pool(2) as pool:
        files, ahead = (open_files(tmp_path, 64) for _ in range(2))
        guess = files.reading
        with pytest.raises(WrongTypeGuess):
            list(files.read(files.whole(first_source=1), pool, rest := Findings()))
        files.settle_types([files.survey(files.whole(), pool), rest])
        ahead.settle_types([ahead.survey(ahead.whole(), pool)])
        assert files.schema.types == [pa.string(), pa.float64()]
        assert guess != files.reading == ahead.reading
        assert sum(len(piece.table) for piece in ahead.read(ahead.whole(), pool, Findings())) == 402
