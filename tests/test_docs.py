"""The examples in the manual, the notebooks and examples/ run as shown."""

import doctest
import runpy

import nbformat
import pytest

from tests.data import ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if ">>>" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    flags = doctest.NORMALIZE_WHITESPACE
    result = doctest.testfile(str(page), module_relative=False, optionflags=flags, encoding="utf-8")
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path):
    scope = {}
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            exec(cell.source, scope)
    assert "jreg" in scope


def test_the_readmes_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "hitters.py"))
    assert "524,288 models on 263 rows" in capsys.readouterr().out
