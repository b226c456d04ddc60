"""Data in chunks gives what the same rows give in memory."""

import gc
import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.model_selection import KFold

import jreg
from jreg._design.chunks.source import Chunks
from tests.data import shared_path

ROWS = 300


def in_small_blocks(source):
    """Have the rows reduced twenty at a time, so that a short table needs many merges."""
    return Chunks(source, least_rows=20, least_entries=1)


@pytest.fixture
def frame():
    """The baselines of g and k come late, years are sorted, and b and g start with gaps."""
    rng = np.random.default_rng(0)
    late = np.arange(ROWS) > 200
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=ROWS),
            "b": rng.uniform(1, 5, ROWS),
            "year": np.sort(rng.integers(1990, 2030, ROWS)),
            "g": np.where(late, rng.choice(list("apq"), ROWS), rng.choice(list("pq"), ROWS)),
            "h": rng.choice(["u", "v"], ROWS),
            "k": rng.integers(1, 3, ROWS) - late * rng.integers(0, 2, ROWS),
            "w": rng.uniform(size=ROWS) * (rng.uniform(size=ROWS) > 0.1),
            "fold": np.sort(rng.choice(list("edcba"), ROWS))[::-1],
        }
    )
    frame["y"] = 20 + frame.a + (frame.g == "a") + np.sin(frame.year / 9) + rng.normal(size=ROWS)
    frame.loc[:14, ["b", "g"]] = frame.loc[[40, 250], "y"] = frame.loc[77, "w"] = np.nan
    frame.loc[15:60, "w"] = 0
    return frame


def slices(frame, size=37):
    return (frame[start : start + size] for start in range(0, len(frame), size))


def chunks(frame, size=37):
    return in_small_blocks(slices(frame, size))


def csv_reader(frame, size=13, **options):
    text = frame.to_csv(index=False)
    return pd.read_csv(io.StringIO(text), chunksize=size, **options)


def dealt(frame, count, seed):
    """The documented folds of complete rows in chunks."""
    runs = np.tile(np.arange(count), (len(frame) // count + 1, 1))
    return np.random.default_rng(seed).permuted(runs, axis=1).ravel()[: len(frame)]


def same(found, expected, rtol=1e-8):
    check = assert_series_equal if isinstance(found, pd.Series) else assert_frame_equal
    check(found, expected, rtol=rtol, atol=1e-11)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ . - fold",
        "log(y) ~ a * g + h:b + offset(a / 2) + offset(log(b))",
        "y ~ 0 + g:h + a",
        "y ~ 0 + a + b",
        "y ~ g * h * factor(k)",
        "y ~ C(g, Sum) * a + C(k, Helmert)",
        "y ~ relevel(factor(k), '0') + C(g, Treatment('a')) + C(h, levels=['v', 'u'])",
        "y ~ C(g, Poly) + g:fold",
        "y ~ poly(year, 6, raw=TRUE) + a",
        "y ~ (year + I(year^2)) * h + a + I(a^2) + a:year",
        "y ~ I(a^3) + a + a:I(a^3) + b + I(b^2):g",
        "y ~ k + I(k^2) + I(k^3) + I(k^4) + a",
        "y ~ k + I(k^2) + k:factor(k)",
        "y ~ a + b + I(2 * a - b) + I(0 * a + 3)",
        "y ~ I(g == 'p' & a > 0) + ifelse(a > 1, 'high', 'low') + b.clip(2, 3) + is.na(b)",
        "y ~ np.sin(pi * a) + bs(b, knots=[2, 3], lower_bound=1, upper_bound=5) + g.isin(['p'])",
    ],
)
def test_fits(frame, formula, weights):
    fit, whole = jreg.lm(formula, chunks(frame), weights), jreg.lm(formula, frame, weights)
    fit = pickle.loads(pickle.dumps(fit))
    same(fit.table, whole.table)
    same(fit.vcov, whole.vcov)
    same(fit.predict(frame, "prediction"), whole.predict(frame, "prediction"))
    same(jreg.vif(fit), jreg.vif(whole))
    for kind in (1, 2, 3):
        same(fit.anova(kind), whole.anova(kind))
    for name in ("nobs", "rank", "r2", "aic", "f_statistic"):
        assert getattr(fit, name) == pytest.approx(getattr(whole, name), nan_ok=True)
    assert jreg.conditioning(fit).scaled == pytest.approx(jreg.conditioning(whole).scaled)
    assert len(fit.dropped_rows) == len(whole.dropped_rows)


@pytest.mark.parametrize(
    "source",
    [
        lambda f, _: slices(f, 1),
        lambda f, _: [f[:0], f, f[:0]],
        lambda f, _: csv_reader(f),
        lambda f, _: csv_reader(f, dtype={"g": "category"}),
        lambda f, _: csv_reader(f, dtype_backend="pyarrow"),
        lambda f, _: (chunk.to_dict("list") for chunk in slices(f)),
        lambda f, _: map(pl.from_pandas, slices(f)),
        lambda f, _: pl.from_pandas(f).lazy().collect_batches(chunk_size=50),
        lambda f, _: pa.Table.from_pandas(f).to_reader(50),
        lambda _, path: ds.dataset(path),
        lambda _, path: ds.dataset(path).scanner(batch_size=30),
        lambda _, path: pq.ParquetFile(path),
    ],
)
def test_sources(frame, source, tmp_path):
    frame.index = frame.index[::-1].tolist()
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=45)
    formula = "y ~ . - fold - k + factor(k)"
    fit = jreg.lm(formula, in_small_blocks(source(frame, tmp_path / "rows.parquet")), "w")
    same(fit.table, jreg.lm(formula, frame, "w").table)


def test_a_dataset_is_asked_for_the_needed_columns_alone(frame):
    broken = pa.Table.from_pandas(frame).append_column("t", pa.array([2**62] * ROWS, "date64"))
    with pytest.raises((ValueError, OverflowError)):
        broken.to_pandas()
    same(jreg.lm("y ~ a + g", ds.dataset(broken)).table, jreg.lm("y ~ a + g", frame).table)


def test_levels_keep_their_declared_order(frame):
    frame["g"] = pd.Categorical(frame.g, ["q", "unused", "a", "p"])
    same(jreg.lm("y ~ g", chunks(frame)).table, jreg.lm("y ~ g", frame).table)
    tables = [
        pa.table({"y": part.y, "g": pa.array(part.g.astype(object)).dictionary_encode()})
        for part in slices(frame.dropna())
    ]
    same(
        jreg.lm("y ~ g", in_small_blocks(tables)).table,
        jreg.lm("y ~ g", pa.concat_tables(tables)).table,
    )


def test_types_that_differ_between_chunks(frame):
    frame.loc[280, "k"], frame["year"] = np.nan, frame.year + 0.5 * (frame.index > 99)
    parts = [part.convert_dtypes() for part in slices(frame, 10)]
    parts[5] = parts[5].astype({"a": str})
    formula = "y ~ a + b + g + year + factor(k)"
    same(jreg.lm(formula, in_small_blocks(parts)).table, jreg.lm(formula, frame).table)


@pytest.mark.parametrize("term", ["code", "factor(code)", "I(code == '1')"])
@pytest.mark.parametrize("step", [1, -1])
def test_numbers_in_one_chunk_and_text_in_another(frame, term, step):
    frame["code"] = np.append(np.resize(["1", "2"], 100), np.resize(["x", "1", "z"], 200))[::step]
    with pytest.raises(jreg.DataError, match=r"chunk \d.*code.*earlier chunk.*dtype=.*factor"):
        jreg.lm(f"y ~ {term}", in_small_blocks(csv_reader(frame, 50)))
    fit = jreg.lm("y ~ factor(code)", in_small_blocks(csv_reader(frame, 50, dtype={"code": str})))
    same(fit.table, jreg.lm("y ~ factor(code)", frame).table)


@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled"])
@pytest.mark.parametrize("draw", ["uniform", "lognormal"])
def test_high_powers_far_from_zero_keep_their_digits(order, draw):
    rng = np.random.default_rng(1)
    x = getattr(rng, draw)(size=3000)
    x = {"sorted": np.sort(x), "reversed": np.sort(x)[::-1], "shuffled": x}[order]
    frame = pd.DataFrame({"x": 2000 + x, "y": np.sin(9 * x) + rng.normal(size=len(x))})
    fit, whole = (jreg.lm("y ~ poly(x, 10, raw=TRUE)", d) for d in (chunks(frame, 25), frame))
    assert fit.rank == 11
    same(fit.table, whole.table, rtol=1e-9)


def test_filip():
    y, x = np.loadtxt(shared_path("nist/Filip.dat"), skiprows=60).T
    frame = pd.DataFrame({"x": x, "y": y})
    fit, whole = (jreg.lm("y ~ poly(x, 10, raw=TRUE)", d) for d in (chunks(frame, 5), frame))
    assert_allclose(fit.coef, whole.coef, rtol=1e-11)


def test_an_exact_fit_and_a_constant_survive_many_merges():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"a": rng.normal(size=12_000) + 1e3, "c": 0.1})
    fit = jreg.lm("y ~ a + c", chunks(frame.assign(y=2 * frame.a), 20))
    assert (fit.rss, fit.aliased) == (0, ("c",))


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "cv", "weights": "w"},
        {"criterion": "bic", "per_size": True, "top": 2, "exclude": ["b"]},
        {"hierarchy": False, "intercept": False},
        {"max_vif": 30, "method": "bound"},
    ],
)
def test_subsets(frame, options):
    formula = "y ~ a * g + b + I(b^2) + h + year"
    found, whole = (
        jreg.subsets(formula, d, folds="fold", **options) for d in (chunks(frame), frame)
    )
    found = pickle.loads(pickle.dumps(found))
    same(found.table, whole.table)
    same(found.best.table, whole.best.table)
    same(found.fit(-1).table, whole.fit(-1).table)
    assert repr(found).splitlines()[:2] == repr(whole).splitlines()[:2]


@pytest.mark.parametrize("size", [7, 100, ROWS])
def test_a_count_of_folds_follows_the_documented_rule(frame, size):
    complete = frame.dropna(subset=["y", "g"])
    found = jreg.subsets("y ~ a + g + h", chunks(frame, size), "cv", folds=6, seed=3)
    same(
        found.table,
        jreg.subsets("y ~ a + g + h", complete, "cv", folds=dealt(complete, 6, 3)).table,
    )


@pytest.mark.parametrize("select", [None, "bic", "stepwise"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_cross_validate(frame, select, weights):
    formulas = ["y ~ a + h", "y ~ 0 + g + b + offset(a)", "y ~ year + I(year^2) + factor(k)"]
    found, whole = (
        jreg.cross_validate(formulas, data, "fold", weights=weights, select=select)
        for data in (in_small_blocks(csv_reader(frame)), frame)
    )
    same(found[["cv", "cv_se", "rmse"]], whole[["cv", "cv_se", "rmse"]])
    assert (found[["mae", "mape"]] == "needs the rows").all(axis=None)


def test_fewer_rows_than_folds_leave_one_out(frame):
    found = jreg.cross_validate("y ~ a", chunks(frame[:7], 2))
    assert_allclose(found.cv, jreg.cross_validate("y ~ a", frame[:7], "loo").cv)


@pytest.mark.parametrize(
    "call",
    [
        lambda formula, data: jreg.stepwise(formula, data, criterion="cv", folds="fold"),
        lambda formula, data: jreg.average(formula, data, weights="w"),
        lambda formula, data: jreg.ridge(formula, data, folds="fold"),
        jreg.conditioning,
    ],
)
def test_other_verbs(frame, call):
    found, whole = (call("y ~ a * g + b + I(b^2) + h", d) for d in (chunks(frame), frame))
    same(found.table, whole.table)
    assert repr(found).splitlines()[0] == repr(whole).splitlines()[0]
    if hasattr(found, "predict"):
        same(found.predict(frame), whole.predict(frame))
        with pytest.raises(jreg.InputError, match="without new data needs the rows"):
            found.predict()


def test_vif_without_a_response(frame):
    same(jreg.vif("~ a + g", chunks(frame)), jreg.vif("~ a + g", frame))
    same(jreg.vif(ds.dataset(pa.Table.from_pandas(frame))), jreg.vif(frame))


def test_comparing_fits(frame):
    frame = frame.dropna()
    formulas = ["y ~ a", "y ~ g * a"]
    fits = [jreg.lm(f, chunks(frame, size)) for f, size in zip(formulas, (9, 50), strict=True)]
    whole = [jreg.lm(formula, frame) for formula in formulas]
    same(jreg.anova(*fits), jreg.anova(*whole))
    same(jreg.compare(*fits), jreg.compare(*whole))
    assert str(jreg.regression_table(*fits)) == str(jreg.regression_table(*whole))
    for other, message in [
        (jreg.lm("y ~ b", chunks(frame[1:])), "different rows"),
        (jreg.lm("log(y) ~ b", chunks(frame)), "different responses"),
        (jreg.lm("y ~ b", chunks(frame), "w"), "different weights"),
        (jreg.lm("y ~ b + g", chunks(frame)), "is nested in .* needs the rows"),
        (jreg.lm("y ~ a + g", chunks(frame.assign(a=frame.b))), "not nested"),
        (whole[1], "Only one"),
    ]:
        with pytest.raises(jreg.InputError, match=message):
            jreg.anova(fits[0], other)


def test_printing(frame):
    fit, whole = jreg.lm("y ~ a + g", chunks(frame)), jreg.lm("y ~ a + g", frame)
    assert repr(fit) == repr(whole)
    head, tail = repr(fit.summary()).split("Coefficients")
    assert "Residuals are not kept" in head
    assert tail == repr(whole.summary()).split("Coefficients")[1]


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.fitted,
        lambda fit: fit.residuals,
        lambda fit: fit.press,
        lambda fit: fit.predict(),
        lambda fit: fit.influence(),
        lambda fit: fit.partial("a"),
        lambda fit: list(fit.dropped_rows),
        lambda fit: jreg.compare(fit, fit, criterion="cv"),
    ],
)
def test_what_needs_the_rows_says_so(frame, ask):
    with pytest.raises(jreg.InputError, match="needs the rows, and data in chunks"):
        ask(jreg.lm("y ~ a", chunks(frame)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: jreg.subsets("y ~ a", data, folds="loo"), "'loo' needs the rows"),
        (lambda data: jreg.subsets("y ~ a", data, folds=KFold(3)), "splitter.* needs the rows"),
        (lambda data: jreg.subsets("y ~ a", data, folds=1), "between 2"),
        (lambda data: jreg.subsets("y ~ a", data, folds=400), "between 2 and the 298 rows"),
        (lambda data: jreg.subsets("y ~ a", data, folds=1001), "limit for data in chunks"),
        (lambda data: jreg.subsets("y ~ a", data, folds="g"), "chunk 1: folds has no label"),
        (lambda data: jreg.cross_validate("y ~ a", data, select="cv"), "select='cv'.* needs"),
        (lambda data: jreg.lm("y ~ a", data, np.ones(ROWS)), "name of a column"),
        (lambda data: jreg.lm("y ~ a", data, "ww"), "Did you mean 'w'"),
        (lambda data: jreg.lm("y ~ log(299 - year.clip(0, 299))", data), "chunk 1: log.* rows 0"),
        (lambda data: jreg.lm(data, np.ones(ROWS)), "Chunks cannot be given as X"),
        (lambda data: jreg.polynomial("y ~ a", data), "needs the rows"),
        (lambda data: jreg.bootstrap("y ~ a", data), "needs the rows"),
        (lambda data: jreg.simulate([1, 1], X=data), "Chunks cannot be given as X"),
        (lambda data: jreg.lm("y ~ a", [next(data), 5]), "chunk 2 is of type int"),
        (lambda data: jreg.lm("y ~ a", [next(data), {"y": [1]}]), "chunk 2: .*no column 'a'"),
        (lambda data: jreg.lm("y ~ .", [next(data)[["y", "a"]], next(data)]), "lacks the column"),
        (lambda data: jreg.lm("y ~ a", (c[:0] for c in data)), "no rows"),
        (lambda data: jreg.lm("y ~ a", (c.assign(a=None) for c in data)), "'a' lacks 300"),
        (lambda data: jreg.lm("y ~ a", (c.assign(w=0) for c in data), "w"), "weights are zero"),
        (lambda data: jreg.lm("y ~ .", (c.assign(h=c.a.map("n{}".format)) for c in data)), "- h"),
    ],
)
def test_errors(frame, call, message):
    with pytest.raises(jreg.InputError, match=message):
        call(slices(frame))


@pytest.mark.parametrize(
    "term",
    [
        *("scale(a)", "center(a)", "poly(a, 2)", "poly(a, 2, raw=FALSE)", "bs(a, df=4)", "lag(a)"),
        *("bs(a, knots=[0])", "cr(a, df=3)", "I(a - mean(a))", "I(a - a.mean())", "a.rank()"),
        *("np.cumsum(a)", "I(a / max(a))", "np.maximum.accumulate(a)", "I(a * per_row)", "own(a)"),
        *("a.fillna(a.median())", "factor(pd.qcut(a, 2))", "I(a @ a + a)", "np.sort(a)"),
        *("I(a / len(a))", "g.isin(h)", "I(a - a.iloc[0])", "log(a - a.min() + 1)"),
    ],
)
def test_transforms_that_may_need_every_row(frame, term):
    per_row, own = np.ones(37), lambda x: x - x.mean()  # noqa: F841
    with pytest.raises(jreg.FormulaError, match=r"chunk by chunk.*one frame"):
        jreg.lm(f"y ~ {term}", chunks(frame))


def test_a_reader_is_never_read_on_from_the_middle(frame):
    reader = csv_reader(frame)
    with pytest.raises(jreg.FormulaError):
        jreg.lm("y ~ scale(a)", reader)
    with pytest.raises(jreg.InputError, match="Open the reader again"):
        jreg.lm("y ~ a", reader)
    for reader in (slices(frame), csv_reader(frame)):
        jreg.lm("y ~ a", reader)
        with pytest.raises(jreg.InputError, match="again"):
            jreg.lm("y ~ a", reader)


def test_memory_does_not_grow_with_the_rows(frame):
    chunk = pd.concat([frame] * 20)

    def peak(count):
        gc.collect()
        tracemalloc.start()
        found = jreg.subsets(
            "y ~ a + I(a^2) + g", in_small_blocks(chunk for _ in range(count)), folds=2
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most, len(pickle.dumps(found))

    peak(1)
    (few, small), (many, large) = peak(4), peak(64)
    assert many - few < 60 * len(chunk)  # under a byte a row
    assert large < small + 100


def test_two_terms_inflate_each_other_alike_whatever_their_powers(frame):
    for data in (frame, chunks(frame)):
        powers, other = jreg.vif("y ~ poly(year, 8, raw=TRUE) + a", data).vif
        assert powers == pytest.approx(other, rel=1e-10)
