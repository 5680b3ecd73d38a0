import json
import os
import pty
import subprocess
import sys

import pyarrow as pa
import pytest
from rich.cells import cell_len

import csv2wds
from csv2wds.cli import display
from csv2wds.sizes import size_text
from tests.support.data import write_csv_files
from tests.support.processes import command, environment, python

IMPORTS = "import sys; from csv2wds.cli import main; main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"


@pytest.mark.parametrize("arguments", [["--help"], ["convert", "--help"]])
@pytest.mark.slow
def test_help_imports_nothing_heavy(arguments):
    assert not {"torch", "pandas", "pyarrow", "numpy", "boto3"} & set(python("-c", IMPORTS, *arguments).stdout.split())


@pytest.mark.slow
def test_convert_imports_neither_torch_nor_pandas(tmp_path):
    modules = python(
        "-c", IMPORTS, "convert", write_csv_files(tmp_path / "data", 9), "-o", tmp_path / "out"
    ).stdout.split()
    assert "pyarrow" in modules
    assert not {"torch", "webdataset", "pandas"} & set(modules)


@pytest.mark.filterwarnings("error")
def test_the_summary_has_the_counts_and_types_and_python_that_runs(flights_csv, tmp_path, capsys):
    result = command("convert", flights_csv, "-o", tmp_path / 'a "b"', "--shard-rows", 8000)
    report, code = result.stdout.split("Load it with:")
    assert "20,001 rows, 19 columns, 3 shards" in report
    assert ["time_hour", "timestamp[us,", "tz=UTC]"] in [line.split() for line in report.splitlines()]
    exec(code, {})
    assert capsys.readouterr().out == "20 steps\n"
    assert command("convert", flights_csv, "-o", tmp_path / "quiet", "--quiet").output == ""


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_bytes_rows_rate_and_time_left(flights_csv, tmp_path):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "csv2wds", "convert", flights_csv, "-o", tmp_path]
    with subprocess.Popen(
        arguments, stderr=theirs, stdout=subprocess.DEVNULL, env=environment(TERM="xterm", COLUMNS="100")
    ):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # Linux ends a terminal with EIO.
            while True:
                shown += terminal.read(4096)
    assert all(part in shown.decode() for part in ("converting", "MB", "20,001 rows", "0:00:00", "━"))


def test_without_a_terminal_progress_is_a_few_plain_lines(monkeypatch, capsys):
    clock = iter(range(10_000))
    monkeypatch.setattr(display.time, "monotonic", lambda: next(clock))
    with display.progress(quiet=False) as show:
        for second in range(1, 301):
            show("converting", second * 10**6, 10**9, second * 1000)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 7
    assert lines[0] == "converting: 5.0 MB of 1.0 GB, 5,000 rows, 1.0 MB/s, 0:16:35 left"


def test_a_dry_run_shows_files_types_and_rows_and_writes_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("n;price\n1;1,5\n2;2,25\n")
    shown = command("convert", tmp_path / "a.csv", "-o", tmp_path / "out", "--dry-run").stdout
    assert all(part in shown for part in ("a.csv", "semicolon", "float64", "2.25"))
    assert os.listdir(tmp_path) == ["a.csv"]


def test_exit_codes_tell_wrong_usage_from_failure(tmp_path):
    assert "-o DEST" in command("convert", "a.csv", expect=2).stderr
    assert "500MB" in command("convert", "a.csv", "-o", tmp_path, "--shard-size", "big", expect=2).stderr
    assert "COLUMN=TYPE" in command("convert", "a.csv", "-o", tmp_path, "--type", "a", expect=2).stderr
    assert "can only be read" in command("convert", "a.csv", "-o", "http://127.0.0.1:9/x", expect=2).stderr
    failure = command("info", tmp_path, expect=1)
    assert (failure.stdout, failure.stderr[:27]) == ("", "error: There is no dataset ")


@pytest.mark.parametrize(("name", "flag"), [("info", "--json"), ("export", "--for-spreadsheet"), ("verify", "--quiet")])
def test_a_flag_refuses_a_value(dataset, name, flag):
    assert "does not take a value" in command(name, dataset(), f"{flag}=false", expect=2).stderr


def test_info_prints_json_for_programs_and_a_table_for_people(dataset):
    info = json.loads(command("info", dataset(), "--json").stdout)
    assert (info["rows"], info["pattern"]) == (1000, f"{dataset()}/shard-{{000000..000003}}.tar")
    assert [(column["name"], column["type"], column["missing"]) for column in info["columns"]][::3] == [
        ("id", "int64", 0),
        ("name", "string", 0),
    ]
    assert info["shards"][3] == {
        "name": "shard-000003.tar",
        "rows": 100,
        "bytes": os.path.getsize(f"{dataset()}/shard-000003.tar"),
    }
    lines = {line.split()[0]: line.split()[1:] for line in command("info", dataset()).stdout.splitlines() if line}
    assert lines["id"] == ["int64", "0", "1,000", "0", "999", "499.5", "288.819", "███████████████▅"]
    assert lines["label"][-6:] == ["0", "33%,", "1", "33%,", "2", "33%"]


def test_head_shows_the_first_rows(dataset):
    assert (
        command("head", dataset(), "-n", 2).stdout
        == "id  half  label  name\n 0   0.0      0  row 0\n 1   0.5      1  row 1\n"
    )
    assert len(command("head", dataset(7), "-n", 99).stdout.splitlines()) == 8


def test_head_shows_the_columns_asked_for(dataset):
    assert command("head", dataset(), "-n", 1, "--columns", "name,id").stdout == "name   id\nrow 0   0\n"
    assert "--columns: there is no column 'nme'" in command("head", dataset(), "--columns", "nme", expect=1).stderr


@pytest.mark.parametrize("width", [50, 80])
def test_head_fits_the_terminal_and_counts_the_columns_that_it_leaves_out(tmp_path, width):
    pixels = [f"pixel{at}" for at in range(784)]
    csv2wds.convert(pa.table({"text": ["語" * 70]} | {name: [255] for name in pixels}), tmp_path)

    def head(*flags, columns=str(width)):
        return command("head", tmp_path, *flags, env={"COLUMNS": columns}).stdout

    some, chosen = head(), head("--columns", ",".join(pixels[-60:]))
    assert max(map(cell_len, (some + chosen).splitlines())) <= width
    assert some.endswith(f"and {784 - some.count('pixel')} more columns: choose with --columns\n")
    assert [word for word in chosen.split() if word != "255"] == pixels[-60:]
    assert [len(line.split()) for line in head(columns=None).splitlines()] == [785, 785]  # as in a pipe


def test_the_size_in_the_summary_is_that_of_all_files(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "".join(f"{row**5},w{row**3}\n" for row in range(500)) + "1,2,3\n" * 50)
    summary = command("convert", tmp_path / "a.csv", "-o", tmp_path / "out", "--on-bad-rows", "quarantine").stdout
    assert f"1 shard, {size_text(sum(file.stat().st_size for file in (tmp_path / 'out').iterdir()))}\n" in summary


def test_control_characters_in_cells_are_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("[red]a\x1b[2J,b\n[bold]x\x1b]0;t\x07,\x9b1m\u202e\ny,z\n")
    outputs = [
        command("convert", tmp_path / "a.csv", "-o", tmp_path / "out", *flags, color=True).output
        for flags in (["--dry-run"], [])
    ]
    outputs += [command(name, tmp_path / "out", color=True).output for name in ("head", "info")]
    outputs.append(
        command("convert", tmp_path / "a.csv", "-o", tmp_path / "x", "--type", "b=int64", expect=1, color=True).output
    )
    assert all(not set(output) & set("\x1b\x07\x9b\u202e") for output in outputs)
    assert all("[red]a\\x1b[2J" in output for output in outputs[:4])


@pytest.mark.parametrize(
    ("flags", "expected", "total"),
    [
        ([], (6, [334, 333, 333], 0, 0), "3 ranks x batch 64 x 6 steps = 1,152 = 1,000 rows + 152 unfilled"),
        (["--drop-last"], (5, [320] * 3, 40, 0), "= 960 = 1,000 rows - 40 dropped"),
        (["--pad-last"], (6, [334, 333, 333], 0, 152), "= 1,152 = 1,000 rows + 152 repeated"),
    ],
)
def test_plan_gives_the_real_batch_size(dataset, flags, expected, total):
    plan = json.loads(command("plan", dataset(), "--ranks", 3, "--global-batch-size", 192, "--json", *flags).stdout)
    assert (plan["steps_per_rank"], plan["rows_per_rank"], plan["dropped"], plan["repeated"]) == expected
    assert (plan["batch_size"], plan["global_batch_size"]) == (64, 192)
    assert total in command("plan", dataset(), "--ranks", 3, "--batch-size", 64, *flags).stdout


def test_info_shows_for_each_type_what_is_known_of_it(tmp_path):
    columns = {
        "flag": [True, True, False, True],
        "day": pa.array([0, 1, 1, 3], pa.date32()),
        "size": pa.array([0.5, 0.5, 1, None], pa.float32()),
        "word": ["a", "b", "b", None],
    }
    csv2wds.convert(pa.table(columns), tmp_path)
    lines = [" ".join(line.split()) for line in command("info", tmp_path).stdout.splitlines()]
    assert lines[-4:] == [
        "flag bool 0 False True 0.75 0.5 true 75%",
        "day date 0 1970-01-01 1970-01-04 ▄█ ▄",
        "size float32 1 0.5 1 0.666667 0.288675 █ ▄",
        "word string 1 2 b 50%, a 25%",
    ]
