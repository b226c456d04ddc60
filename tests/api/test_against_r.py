"""Agreement with R's lm, leaps and car. tests/reference/make.R wrote the values."""

import numpy as np
import pytest

import jreg
from tests.data import from_r, shared


def assert_equal_to_r(actual, expected, name):
    np.testing.assert_allclose(
        actual, np.array(expected, float), rtol=1e-9, atol=1e-12, err_msg=name
    )


@pytest.mark.parametrize("case", from_r("fits"), ids=lambda case: case["formula"])
def test_lm(case):
    data = shared(case["data"])
    fit = jreg.lm(case["formula"], data, weights=case["weights"])
    for name in (
        "nobs",
        "df_resid",
        "sigma",
        "r2",
        "adj_r2",
        "f_statistic",
        "loglik",
        "aic",
        "bic",
    ):
        assert_equal_to_r(getattr(fit, name), case[name], name)
    assert_equal_to_r(fit.coef, case["coef"], "coef")
    assert_equal_to_r(fit.table.std_error, case["std_error"], "std_error")
    assert_equal_to_r(np.sqrt(np.diag(fit.vcov)), case["std_error"], "vcov")
    assert_equal_to_r(fit.table.p.dropna(), case["p"], "p")
    assert_equal_to_r(fit.residuals[:8], case["residuals"], "residuals")
    assert_equal_to_r(fit.predict(data.iloc[[4, 0, 5, 29]]), case["predicted"], "predict")
    assert_equal_to_r(jreg.lm(fit.formula, data, case["weights"]).coef, case["coef"], "formula")


@pytest.mark.parametrize("case", from_r("searches"), ids=lambda case: case["data"])
class TestSubsets:
    def test_best_of_each_size(self, case):
        data = shared(case["data"])
        options = {"criterion": "rss", "top": 1, "per_size": True, "min_size": 1}
        labels = np.arange(len(data.dropna())) % 10
        table = jreg.subsets(case["formula"], data, folds=labels, **options).table
        table["loo"] = jreg.subsets(case["formula"], data, folds="loo", **options).table.cv
        assert table.terms.tolist() == [tuple(model["terms"]) for model in case["per_size"]]
        for name in set(case["per_size"][0]) - {"terms"}:
            assert_equal_to_r(table[name], [model[name] for model in case["per_size"]], name)

    @pytest.mark.parametrize("criterion", ["aic", "bic", "cp", "adj_r2"])
    def test_top_ten(self, case, criterion):
        table = jreg.subsets(case["formula"], shared(case["data"]), criterion).table
        assert table.terms.tolist() == [tuple(terms) for terms in case["top"][criterion]]
