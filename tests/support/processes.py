"""Running the command, and jobs of several processes, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from csv2wds.cli import main
from tools.servers import free_port

ROOT = Path(__file__).parents[2]
SITE = Path(__file__).parent / "site"


def example_versions(name):
    """Today's example, and each released version of it that differs. Those must still run, unchanged."""
    paths = [*sorted(ROOT.glob(f"tests/released/*-examples/{name}")), ROOT / "examples" / name]
    return pytest.mark.parametrize(
        "script", {path.read_bytes(): path for path in paths}.values(), ids=lambda path: path.parent.name
    )


def command(*arguments, expect=0, **options):
    """The `csv2wds` command, in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == expect, result.output
    return result


def environment(**more):
    path = os.pathsep.join(filter(None, [str(ROOT), str(SITE), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", **more}


def python(*arguments, env=None, expect=0, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=280,
        **options,
    )
    assert expect is None or done.returncode == expect, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def torchrun_arguments(processes):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", *address]


def torchrun(processes, script, *arguments, **options):
    return python(*torchrun_arguments(processes), script, *arguments, **options)


def reports(folder):
    """What each rank wrote to `rank-N.json`."""
    return [json.loads(path.read_text()) for path in sorted(Path(folder).glob("rank-*.json"))]
