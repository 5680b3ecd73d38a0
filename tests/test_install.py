"""The package works from outside the checkout, however it was installed."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.data import write_csv_files
from tests.support.processes import ROOT, python

pytestmark = pytest.mark.slow


def run(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize(("way", "compiler"), [("folder", False), ("git", False), ("wheel", False), ("wheel", True)])
def test_an_install_gives_the_command_the_package_and_its_types(tmp_path, monkeypatch, way, compiler):
    if compiler and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    monkeypatch.delenv("CSV2WDS_KERNELS", raising=False)
    monkeypatch.setenv("CXX", "c++" if compiler else "false")
    monkeypatch.setenv("CMAKE_ARGS", "-DCMAKE_CXX_FLAGS_RELEASE=-O0")  # Optimizing would take most of this test's time.
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "csv2wds", source / "csv2wds", ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    wanted = source
    if way == "wheel":
        python("-m", "build", "--no-isolation", source)  # Through the sdist.
        wanted = next(source.glob("dist/*.whl"))
    elif way == "git":
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *step, cwd=source)
        wanted = f"git+file://{source}"
    python(
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        site,
        wanted,
    )
    shutil.rmtree(source)
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert "9 written" in run(
        site / "bin/csv2wds", "convert", write_csv_files(tmp_path / "data", 9), "-o", "out", **outside
    )
    script = "import csv2wds; print(csv2wds.__file__, len(csv2wds.Dataset('out')))"
    assert run(sys.executable, "-c", script, **outside).split() == [str(site / "csv2wds/__init__.py"), "9"]
    assert (site / "csv2wds/py.typed").exists()
    assert ("with compiled kernels" if compiler else "with no compiled kernels") in run(
        site / "bin/csv2wds", "--version", **outside
    )
