"""Messy text and the leftovers of exports are refused, and what only resembles them is not."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jreg
from tests.design.conftest import VERBS, numbers_of


@pytest.mark.parametrize("bad", ["?", "n/a", "1,5", "1 200", "<5", "twelve", "#DIV/0!"])
def test_text_that_is_mostly_numbers(figures, clean, bad):
    clean["k"] = clean.k.astype(object)
    clean.loc[5, "k"] = bad
    for formula in ("y ~ .", "y ~ log(k)"):
        with pytest.raises(jreg.DataError, match="'k' is mostly numbers") as error:
            figures(formula, clean)
        assert repr(bad) in str(error.value)
    assert jreg.lm("y ~ factor(k)", clean).rank == clean.k.nunique()


@pytest.mark.parametrize(
    "write",
    [
        lambda value: f"{value:.2f}".replace(".", ","),
        lambda value: f"{value:.2E}".replace(".", ","),
        lambda value: f"\u2212{abs(value):.2f}",
        lambda value: f"{value * 1e5:,.0f}",
        lambda value: f"{value:.1%}",
        lambda value: f"{value:.2f} kg",
        lambda value: f"USD {abs(value):.2f}",
    ],
)
def test_numbers_written_for_people_throughout(figures, clean, write):
    with pytest.raises(jreg.DataError, match=r"'a' is mostly numbers.*decimal="):
        figures("y ~ a", clean.assign(a=clean.a.map(write)))


@pytest.mark.parametrize(
    "column",
    [
        [f"id{row}" for row in range(40)],
        pd.date_range("2020-01-01", periods=40),
        pd.date_range("2020-01-01", periods=40, tz="UTC").date,
        np.resize(["2020-01-31", "2020-02-29"], 40),
        np.resize(["31-Jan-2020", "Feb 29, 2020"], 40),
        pd.period_range("2020-01", periods=40, freq="M"),
    ],
)
def test_identifiers_and_dates_under_the_dot(figures, clean, column):
    frame = clean.assign(**{"the key": column})
    with pytest.raises(jreg.DataError, match=r"'the key'.*- `the key`"):
        figures("y ~ .", frame)
    assert_allclose(figures("y ~ . - `the key`", frame), figures("y ~ .", clean))


def csv(frame, edit=lambda text: text, **options):
    return pd.read_csv(io.StringIO(edit(frame.to_csv(**{"index": False, **options}))))


def excel(frame, **options):
    frame.to_excel(file := io.BytesIO(), **{"index": False, **options})
    return pd.read_excel(file)


def with_summary(frame, label, how="sum", top=False):
    row = pd.DataFrame([{**getattr(frame.drop(columns="g"), how)(), "g": label}])
    return pd.concat([row, frame] if top else [frame, row], ignore_index=True)[frame.columns]


@pytest.mark.parametrize(
    "export",
    [
        csv,
        excel,
        lambda f: csv(f, na_rep="#N/A"),
        lambda f: csv(f, lambda text: "\ufeff" + text.replace("\n", "\r\n,,,,\r\n\r\n")),
        lambda f: csv(f, lambda text: text.replace("\n", ",,\n")),
        lambda f: excel(f, startcol=2),
    ],
)
def test_exports_that_are_clean_enough(clean, export):
    frame = export(clean)
    for figures in map(numbers_of, VERBS):
        assert_allclose(figures("y ~ .", frame), figures("y ~ .", clean), atol=1e-9)


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda f: csv(f, index=True), r"'Unnamed: 0' .*\(0, 1, 2, .*- `Unnamed: 0`.*index_col"),
        (lambda f: excel(f[::-1], index=True), "'Unnamed: 0' looks like leftover row numbers"),
        (lambda f: f.reset_index(), "'index' looks like leftover"),
        (lambda f: pl.read_csv(f.to_csv().encode()), "'' looks like leftover"),
        (lambda f: csv(f, sep=";"), "'a;k;flag;g;y'.*sep=';'"),
        (lambda f: csv(f, sep="\t"), r"sep='\\t'"),
        (lambda f: csv(f, lambda text: "Sales,,,,\n,,,,\n" + text), "row 1 .*'Sales'.*skiprows"),
        (lambda f: csv(f, lambda text: "Sales\n" + text, sep=";"), "sep=';' and skiprows"),
        (lambda f: excel(f, startrow=2), "skiprows"),
        (lambda f: csv(f, lambda text: text.replace(",", ", ")), "' [gy]'.*str.strip"),
        (lambda f: csv(f, lambda text: text + text), "mostly numbers but also holds 'y'"),
        (lambda f: csv(f.assign(g="p"), na_rep="-"), "'k' is mostly.*'-'.*na_values"),
        (lambda f: excel(with_summary(f, "Total")), "Row 40, labelled 'Total', .* sum .*'y'"),
        (lambda f: csv(with_summary(f, "Average", "mean").round(4)), "'Average', .* mean"),
        (lambda f: with_summary(f, "All", top=True), "Row 0, labelled 'All'"),
        (lambda f: with_summary(f, "p").rename({40: "TOTAL:"}), "labelled 'TOTAL:'"),
        (lambda f: with_summary(f.assign(a=f.a**2, y=f.y**2), "p"), "Row 40 holds the sum"),
    ],
)
def test_exports_that_were_read_amiss(clean, export, message):
    frame = export(clean)
    for figures in map(numbers_of, VERBS):
        with pytest.raises(jreg.DataError, match=message):
            figures("y ~ .", frame)


@pytest.mark.parametrize("size", [1, 8, 50])
def test_leftovers_in_chunks(clean, size):
    for frame, message in [
        (with_summary(clean, "Total"), "labelled 'Total'"),
        (clean.reset_index(), "leftover row numbers"),
        (clean.assign(g=["p"] * 39 + ["p "]), "'p', 'p '"),
    ]:
        with pytest.raises(jreg.DataError, match=message):
            jreg.lm("y ~ .", (frame[row : row + size] for row in range(0, len(frame), size)))


def test_what_only_resembles_a_leftover(clean):
    doubling = 2.0 ** np.arange(40)
    for frame in [
        pd.DataFrame({"x": [0, 1, 2, 3], "y": [0, 2, 4, 6]}),
        pd.DataFrame({"x": doubling, "y": 3 * doubling}),
        clean.assign(g=[*clean.g[:-1], "Total"]),
        with_summary(clean, "Average", "mean").replace({"p": "Average"}),
        clean.replace({"p": "A", "q": "a"}),
        clean.assign(index=clean.k % 7),
        clean.replace({"p": "+", "q": "-", "r": "None"}),
        clean.replace({"p": "5 mg", "q": "10 mg", "r": "20 mg"}),
    ]:
        assert jreg.lm("y ~ .", frame).nobs == len(frame.dropna())
    assert "index" in jreg.lm("y ~ . + index", clean.reset_index()).coef


@pytest.mark.parametrize(
    ("level", "remedy"),
    [
        *((level, "str.strip") for level in ("ré ", " ré", "ré\xa0")),
        *((level, "case or spelling") for level in ("RÉ", "ré.", "re\u0301", "ré\u200b")),
        *((level, "na_values") for level in ("?", "", " ", "-", "n/a", "#VALUE!")),
    ],
)
def test_levels_that_were_hardly_meant(clean, level, remedy):
    frame = clean.replace({"r": "ré"})
    frame.loc[0, "g"] = level
    for verb in VERBS.keys() - {"polynomial"}:
        with pytest.raises(jreg.DataError, match=f"'g' .*{remedy}") as error:
            VERBS[verb]("y ~ .", frame)
        assert repr(level) in str(error.value)
    if remedy == "str.strip":
        with pytest.raises(jreg.DataError, match=remedy):
            jreg.lm("y ~ I(g == 'ré')", frame)
        with pytest.raises(jreg.DataError, match=remedy):
            jreg.polynomial("y ~ a", frame, 1, by="g")
    assert jreg.lm("y ~ factor(g)", frame).rank == 4


def test_a_level_named_as_a_column_is_no_sign_of_title_rows(clean):
    with pytest.raises(jreg.DataError, match=r"no column 'q'\. The choices"):
        jreg.lm("y ~ q", clean)


def test_initials_in_either_case(clean):
    with pytest.raises(jreg.DataError, match="'M', 'm'"):
        jreg.lm("y ~ g", clean.replace({"p": "m", "q": "M", "r": "f"}))


def test_a_code_as_a_number_and_as_text(clean):
    frame = clean.assign(g=pd.Series([1, "1", "x", "z", "w"] * 8, dtype=object))
    for formula in ("y ~ g", "y ~ factor(g)"):
        with pytest.raises(jreg.DataError, match="1, '1'"):
            jreg.lm(formula, frame)
