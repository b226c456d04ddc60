"""The manual is complete and current, its links lead somewhere, and its tables of calls hold."""

import doctest
import inspect
import re

import numpy as np
import pytest
from matplotlib import pyplot

import jreg
from docs import make_api
from tests.data import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMING_FROM = (ROOT / "docs" / "coming-from.md").read_text("utf-8")
ROWS = [
    [cell.strip(" `") for cell in line.split("|")[1:-1]]
    for line in COMING_FROM.splitlines()
    if line.endswith("` |")
]
VERBS = {verb: page for page, verbs in make_api.TOPICS.items() for verb in verbs.split()}


def text(page):
    return (ROOT / "docs" / f"{page}.md").read_text("utf-8")


def without_code(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def test_the_reference_is_current():
    assert text("api") == make_api.render(), "Run: python -m docs.make_api"


def test_the_reference_has_every_public_name():
    names = [name for name in jreg.__all__ if name not in make_api.MODULES]
    assert [name for name in names if f"`jreg.{name}`" not in text("api")] == []


@pytest.mark.parametrize("verb", VERBS)
def test_what_has_no_docstring_is_explained_on_its_page(verb):
    function, page = getattr(jreg, verb), text(VERBS[verb])
    result = make_api.result_of(function)
    members = make_api.members(result) if result else {}
    bare = [name for name, member in members.items() if not (member and member.__doc__)]
    assert [name for name in bare if not re.search(rf"`(\w+\.)?{name}[`(]", page)] == []

    manual = "".join(page.read_text("utf-8") for page in PAGES if page.name != "api.md")
    arguments = inspect.signature(function).parameters
    assert [a for a in arguments if not re.search(rf"`[^`\n]*\b{a}\b[^`\n]*`", manual)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", without_code(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_the_readme_lists_every_page_and_notebook():
    readme = PAGES[0].read_text("utf-8")
    paths = [
        path.relative_to(ROOT).as_posix() for path in [*PAGES[1:], *ROOT.glob("notebooks/*.ipynb")]
    ]
    assert [path for path in paths if f"({path})" not in readme] == []


@pytest.fixture(scope="module")
def names():
    scope = {}
    for example in doctest.DocTestParser().get_examples(COMING_FROM):
        exec(example.source, scope)
    yield scope
    pyplot.close("all")


def numbers(value):
    if isinstance(value, jreg.Fit):
        return value.coef
    if hasattr(value, "tables"):  # statsmodels' summary, rounded
        return [float(row[1]) for row in value.tables[1].data[1:]]
    if hasattr(value, "table"):
        return value.table.estimate.round(4)
    return value.params if hasattr(value, "model") else value


@pytest.mark.parametrize("row", [row for row in ROWS if len(row) == 3], ids=lambda row: row[-1])
def test_jreg_gives_what_the_statsmodels_call_beside_it_gives(row, names):
    theirs, ours = (numbers(eval(call, names)) for call in row[1:])
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)


@pytest.mark.parametrize("call", [row[1] for row in ROWS if len(row) == 2])
def test_the_other_calls_run(call, names):
    assert eval(call, names) is not None
