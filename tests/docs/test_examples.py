"""The examples in the manual, the notebooks and examples/ run as shown."""

import doctest
import runpy

import nbformat
import pytest

from tests.data import ROOT
from tests.figures import off_screen  # noqa: F401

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


# What each notebook's prose says, in terms of its variables.
CLAIMS = {
    "first_search": [
        "by_size.best.rank == 6 + 1 < found.best.rank",
        "found.table.max_vif[0] > 10",
        "stable.table.cv[0] < 1.1 * found.table.cv[0]",
        "stable.best.residuals.skew() > 0.5",
        "honest.cv.iloc[0] > stable.table.cv[0]",
        "len(stable.dropped_rows) == 59",
    ],
    "billion_models": [
        "(every.n_models, larger.n_models, every.nobs) == (2**30, 2**40, 2930)",
        "every.table.delta[3] < 2",
        "pruned.table.terms.equals(every.table.terms)",
        "validated.exact and validated.best.rank > every.best.rank",
    ],
    "polynomials": [
        "curve.degree == 12",
        "curve.table.p_last[4] > 0.5 and curve.table.p_last[[1, 2, 3, 5]].max() < 0.01",
        "curve.best.predict(interval='confidence').eval('upper - lower').idxmax() == 132",
        "curve.table.cv[12:].max() > 5 * curve.table.cv[12:].min()",
        "curve.table.cond_raw.pct_change().min() > 49",
        "curve.table.cond_raw[8] < 1e16 < curve.table.cond_raw[9]",
        "curve.table.cond_standardized[12] < 1e6",
        "numpy_rss(crash.times) > 2 * rss['raw']",
        "np.allclose(list(rss.values()), numpy_rss(standardized), rtol=1e-9)",
    ],
    "collinearity": [
        "short.table.t.expend < -2 and long.table.t.expend > 2",
        "abs(short.coef.expend - long.coef.expend - carried) < 1e-9",
        "police[2].table.p.min() > 0.01",
        "police[2].table.std_error.Po2 > 8 * police[1].table.std_error.Po2",
        "(ridge.path.loc[2:].Po2 > 0).all()",
        "[round(fit.r2, 2) for fit in wealth] == [0.03, 0.19, 0.4]",
        "(wealth[2].table.t[1:] > 2).all()",
        "study.table.query('estimator == \"ols\"').coverage.between(0.94, 0.96).all()",
        "study.table.set_index(['rho', 'estimator', 'term']).coverage[0.95, 'bic', 'x1'] < 0.5",
        "abs(study.table.bias.iloc[-6] - 0.3 * 0.95 / 1.95) < 0.02",
        "averaged.inclusion.Po1 < 0.9 and averaged.inclusion[['Po1', 'Po2']].sum() > 1",
    ],
    "kernels": [
        "np.ptp(means['true model'][:, 0]) < 0.08 and table.coverage.max() < 0.9",
        "means['true model'][0, 2] > 0.5 > 0.1 > means['true model'][-1, 2]",
        "(degrees[:3].argmax(axis=1) == 3).all() and degrees[-1, 3] < 0.4",
        "np.linalg.norm(pulls, axis=0).argmax() == 17",
    ],
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path):
    scope = {}
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            assert not cell.outputs
            exec(cell.source, scope)
    assert [claim for claim in CLAIMS[path.stem] if not eval(claim, scope)] == []


def test_the_readmes_picture(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "picture.py"))["draw"](tmp_path / "subsets.png")
    assert 10_000 < (tmp_path / "subsets.png").stat().st_size < 100_000


def test_the_readmes_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "hitters.py"))
    assert "524,288 models on 263 rows" in capsys.readouterr().out
