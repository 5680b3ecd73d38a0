"""The manual is true: its Python runs, its links lead somewhere, and it names every flag and argument."""

import doctest
import importlib
import inspect
import re
import shutil

import pytest

import csv2wds
from csv2wds.cli import main
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs/recipes.md"  # They need data of their own, which test_recipes.py makes.
# Users construct no Encoding or Error, and the trainers document their own arguments.
NOT_OUR_ARGUMENTS = r"Encoding|Error|ExactResume\..*|Trainer.*"
TRAINERS = ("accelerate", "lightning", "transformers")


def examples(page):
    return re.findall(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def _in_a_folder_with_flights(flights_csv, flights, tmp_path, monkeypatch):
    shutil.copytree(flights_csv, tmp_path / "data")
    shutil.copytree(flights, tmp_path / "flights")
    monkeypatch.chdir(tmp_path)


def public_objects(module):
    """A module's exported functions and classes, and the public members that those classes define themselves."""
    for name in module.__all__:
        yield name, (found := getattr(module, name))
        for member, value in vars(found).items() if inspect.isclass(found) else ():
            if not member.startswith("_") and (inspect.isroutine(value) or isinstance(value, property)):
                yield f"{name}.{member}", getattr(found, member)


@pytest.mark.usefixtures("_in_a_folder_with_flights")
@pytest.mark.parametrize("name", csv2wds.__all__)
def test_a_public_names_examples_run(name):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(getattr(csv2wds, name), globs={"csv2wds": csv2wds}):
        runner.run(test)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize(
    "module",
    ["csv2wds", *(pytest.param(f"csv2wds.integrations.{name}", marks=pytest.mark.slow) for name in TRAINERS)],
)
def test_a_public_name_has_an_example_and_explains_its_arguments(module):
    for name, found in public_objects(importlib.import_module(module)):
        text = inspect.getdoc(found)
        assert text, name
        assert "." in name or ">>>" in text, name
        if callable(found) and not re.fullmatch(NOT_OUR_ARGUMENTS, name):
            parameters = inspect.signature(found).parameters.values()
            named = {each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
            assert named - {"self"} <= set(re.findall(r"\w+", text)), name


@pytest.mark.slow
@pytest.mark.usefixtures("_in_a_folder_with_flights")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page != RECIPES], ids=lambda page: page.name
)
def test_a_pages_python_runs(page):
    names = {"__name__": "__main__"}
    for number, code in enumerate(examples(page), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_architecture_page_names_files_that_exist():
    names = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert [name for name in names if not [*ROOT.glob(name), *ROOT.glob(f"csv2wds/**/{name}")]] == []


def test_the_reference_names_every_flag_argument_and_public_name():
    flags = set(re.findall(r"--[a-z-]+", (ROOT / "docs/command.md").read_text()))
    options = [option for command in main.commands.values() for option in command.params]
    assert {name for option in options for name in option.opts if name.startswith("--")} <= flags
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    functions = csv2wds.Loader, csv2wds.pipeline, csv2wds.map_batches, csv2wds.Numeric, csv2wds.Categorical
    assert {*csv2wds.__all__, *(name for each in functions for name in inspect.signature(each).parameters)} <= words
