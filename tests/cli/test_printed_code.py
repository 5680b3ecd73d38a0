"""The Python and the flags that csv2wds prints run as pasted, whatever the names."""

import csv
import re
import subprocess

import pytest

import csv2wds
from tests.support.processes import command

NAMES = ["likes 👍", 'it\'s "$HOME" `x` \\n!', "a=b;[c]*", "line\nbreak\x1b[0m\u200d'\\!", "-" + "long" * 30]
pytestmark = pytest.mark.parametrize("name", NAMES)


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def pasted(pattern, message):
    """Return the arguments that a shell makes of the part of a message that the pattern finds."""
    text = re.search(pattern, str(message))[0]
    assert text.isprintable()
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=True).stdout
    return printed.decode().split("\0")[:-1]


def test_the_example_in_the_summary_runs(tmp_path, name):
    source = write(tmp_path / "a.csv", [[name, "b"], [1, 2]])
    code = command("convert", source, "-o", tmp_path / name, "--header").stdout.split("Load it with:")[1]
    assert code.replace("\n", "").isprintable()
    exec(code, found := {})
    assert (found["loader"].encoding.columns, found["y"].tolist()) == ([name, "b"], [2])


@pytest.mark.parametrize(
    ("cells", "pattern", "values"),
    [
        (["007", "1"], r"--type .*?(?= or --type)", [7, 1]),
        (["1", "2", "it's $x"], r"--null .*(?= if that)", [1, 2, None]),
        (["1", "2", "x" * 100], r"(?<=Pass )--type .* quarantine", [1, 2]),
        (["1.5", "9007199254740993"], r"--type .*(?= to accept)", [1.5, 2.0**53]),
        (["1,234.5"], r"--type .*(?= if that)", ["1,234.5"]),
    ],
)
def test_the_flags_in_a_notice_work(tmp_path, name, cells, pattern, values):
    source = write(tmp_path / "a.csv", [[name, "b"], *([cell, 0] for cell in cells)])
    arguments = ["convert", source, "-o", tmp_path / "out", "--header", "--overwrite", "--quiet"]
    command(*arguments, *pasted(pattern, command(*arguments).stderr))
    assert csv2wds.Dataset(tmp_path / "out").to_arrow()[name].to_pylist() == values


def test_the_flags_in_an_error_name_the_column(tmp_path, name):
    text, numbers = (
        csv2wds.convert(write(tmp_path / f"{cell}.csv", [[name, "b"], [cell, 0]]), tmp_path / cell, header=True)
        for cell in "x1"
    )
    with pytest.raises(csv2wds.Error) as error:
        csv2wds.Loader(text, 1, columns={"x": [name]})
    assert pasted(r"--type .*(?= and with)", error.value) == ["--type", f"{name}=float64"]
    with pytest.raises(csv2wds.Error) as error:
        csv2wds.Loader({text: 1, numbers: 1}, 1, steps_per_epoch=1)
    assert pasted(r"--type .*(?= to convert)", error.value) == ["--type", f"{name}=string"]
    with pytest.raises(csv2wds.Error) as error:
        csv2wds.convert(write(tmp_path / "more.csv", [[name, "b"], ["007", 0]]), numbers.url, header=True, append=True)
    assert pasted(r"--type .*(?= to store)", error.value) == ["--type", f"{name}=int64"]


def test_the_flags_of_an_earlier_split_can_be_given_again(tmp_path, name):
    first, second = (write(tmp_path / f"{n}.csv", [[name, "b"], *([i, 0] for i in range(n))]) for n in (20, 30))
    csv2wds.convert(first, tmp_path / "out", header=True, split="a=0.5,b=0.5", split_by=name)
    arguments = ["convert", second, "-o", tmp_path / "out", "--header", "--append"]
    errors = [command(*arguments, *flags, expect=1).stderr for flags in ([], ["--split", "a=0.5,b=0.5"])]
    flags, same = (pasted(r"--split .* --seed 0", error) for error in errors)
    assert flags == same
    command(*arguments, *flags)
    assert sum(len(csv2wds.Dataset(tmp_path / "out" / split)) for split in "ab") == 50
