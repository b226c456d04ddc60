"""Random formulas on frames with logicals, factors, dates and gaps, fitted by jreg and by R.

From the project's root, with R and jsonlite installed:

    python -m tests.generated 5000 --seed 1     # compare, and print the counts and any mismatch
    python -m tests.generated 600 --save        # rewrite reference/generated.json
"""

import argparse
import collections
import datetime
import json
import random
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import jreg

REFERENCE = Path(__file__).parent / "reference"
ROWS, COPIES, FRESH, FRAMES = 48, 4, 4, 6
LEVELS = {"f": ["r", "p", "unused", "q"], "o": ["low", "mid", "high"], "n": ["8", "4", "6"]}


def draw_frame(rng):
    """Training rows, then new ones, of which the first are copies of training rows."""

    def column(draw, gaps=0.0):
        values = [None if rng.random() < gaps else draw() for _ in range(ROWS + FRESH)]
        return values[:ROWS] + values[:COPIES] + values[ROWS:]

    def day():
        return str(datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(400)))

    def time():
        return str(datetime.datetime(2020, 3, 1) + datetime.timedelta(0, rng.randrange(2**21)))

    return {
        "y": column(lambda: round(rng.gauss(10, 2), 3), 0.03),
        "x": column(lambda: round(rng.gauss(0, 2), 2)),
        "z": column(lambda: round(rng.uniform(0.5, 9), 2)),
        "u.v": column(lambda: round(rng.uniform(1, 5), 1), 0.12),
        "k": column(lambda: rng.randint(1, 5)),
        "m": column(lambda: rng.randint(-3, 12), 0.1),
        "flag": column(lambda: rng.random() < 0.5),
        "ok": column(lambda: rng.random() < 0.6, 0.12),
        "g": column(lambda: rng.choice("abc")),
        "h": column(lambda: rng.choice(["no", "yes"]), 0.1),
        "f": column(lambda: rng.choice("pqr"), 0.05),
        "o": column(lambda: rng.choice(LEVELS["o"])),
        "n": column(lambda: rng.choice(LEVELS["n"])),
        "day": column(day),
        "end": column(day, 0.1),
        "t": column(time, 0.05),
    }


# Each {kind} stands for a choice from that kind's list. Operands get no brackets of their own, so
# precedence is tried too, and so are values of the wrong kind.
GRAMMAR = {
    "number": """{number} + {number}; {number} - {number}; {number} * {number}; {number} / z
        {number} {by} {c}; {c} * {number}; {number} * {c} {by} {c}; ({number}); ({number})^2
        -{number}; {number}^2; 2^-{number}; {number} + {c}; {number}**2; -{number} {by} {c}
        z^k^0.5; ({logical}) + ({logical}); ({logical}) * {number}; {number} - {logical}
        -({logical}); ({logical}) - ({logical}); ({logical}) * ({logical})
        {number} + !{logical}; log({positive}); log({positive}, {c}); log(base = 3, {positive})
        log({positive}, b = 10); sqrt({positive}); log1p({logical}); exp({number} / 50)
        abs({number}); sign({number}); sin({number}); floor({number}); ceiling({number})
        trunc({number}); log({number}); round({number}); round({number}, 1)
        round({number}, dig = -1); signif({number}, 2); pmin({number}, {number})
        pmax({number}, {number}, {number}); pmin({number}, {c}, {logical})
        pmax({number}, {number}, na.rm = TRUE); pmax({logical}, {logical})
        ifelse({logical}, {number}, {number}); ifelse({logical}, {c}, {logical})
        ifelse({logical}, {number}, NA); ifelse(no = {number}, {logical}, y = {c})
        ifelse({number}, 1, {number}); ifelse(is.na(m), {summary}, m)
        ifelse({logical}, {factor}, 0); as.numeric({logical}); as.integer({number})
        as.numeric({factor}); as.integer({factor}); as.numeric(as.character(n))
        as.numeric({date}) - 18300; as.numeric({span}); as.numeric({time}) / 1e5 - 15830
        as.numeric({span}, units = 'hours'); {number} - {summary}; {number} / {summary}
        scale({number}); cut({number}, 3, labels = FALSE)""",
    "positive": "z; u.v; k; abs({number}) + 1; z + ({logical})",
    "summary": """mean({number}); mean({number}, na.rm = TRUE)
        mean({number}, trim = 0.2, na.rm = T); mean(z, 0.1); mean(m, na = TRUE)
        median({number}, TRUE); sd({number}, na.rm = TRUE); var(x); min(z, k)
        max({number}, na.rm = TRUE); sum({logical}, na.rm = TRUE); mean(u.v, na.rm = FALSE)
        quantile({number}, 0.3, na.rm = TRUE); mean({logical}); length(x); mean(x[g == 'a'])""",
    "logical": """{number} {compare} {c}; {number} {compare} {number}; {number} > {summary}
        {logical} & {logical}; {logical} | {logical}; !{logical}; ({logical}); !({logical})
        {logical} & {logical} | {logical}; xor({logical}, {logical}); {number} & {logical}
        ({logical}) == ({logical}); ({logical}) == TRUE; {logical} | NA; as.logical({number})
        is.na({number}); is.na({logical}); is.na({factor}); !is.na({text}); is.na({date})
        {text} == {label}; {text} != {label}; {factor} == {label}; {text} {compare} 'b'
        {text} == {text}; k == '3'; m != '4'; n == 6; o {compare} 'mid'; f == g; ok == 'TRUE'
        {number} %in% c(1, 2, 4); {number} %in% 2:4; m %in% c(3, NA); k %in% c('1', '5')
        {text} %in% c({label}, {label}); {factor} %in% c({label}, {label}); n %in% c(4, 8)
        {date} {compare} {date}; {date} > '2020-06-15'; {time} < '2020-03-12 10:30:00'
        {span} > {c}; {time} >= as.POSIXct('2020-03-10', tz = 'UTC'); ordered(k) > 2
        ifelse({logical}, {logical}, {logical}); ifelse({logical}, TRUE, NA)""",
    "text": """ifelse({logical}, {label}, {label}); ifelse({logical}, {text}, 'other')
        ifelse({logical}, {text}, NA); ifelse({logical}, {factor}, {label})
        as.character({factor}); as.character(k); as.character({logical})
        ifelse({logical}, '1', ifelse({logical}, '2', '5')); ifelse({logical}, k, 'none')""",
    "factor": """factor({few}); as.factor({few}); ordered({few}); factor({factor})
        factor(k * 0.1 + 0.2); factor(k, levels = 5:1); factor(g, c('c', 'a', 'b'))
        factor(g, lev = c('b', 'c', 'a', 'd')); factor(g, labels = c('A', 'B', 'C'))
        factor(k, 1:5, c('lo', 'lo', 'mid', 'hi', 'hi'))
        factor({logical}, labels = c('off', 'on')); factor(f, labels = 'L')
        factor(k, levels = 1:4); factor(g, ordered = TRUE)
        ordered(g, levels = c('b', 'a', 'c')); factor(n, levels = c(4, 6, 8))
        relevel(factor(g), 'b'); relevel(f, ref = 'q'); relevel(factor(k), ref = {c})
        relevel(n, 2); relevel(factor(m %% 3), r = '2'); C({factor}, {contrasts})
        C(f, contr.treatment, base = 2); interaction({few}, {few})
        interaction({few}, {factor}, drop = TRUE, sep = '_')
        interaction(g, flag, lex.order = TRUE); cut({number}, {c})
        cut({number}, c(-Inf, 1, 3, Inf)); cut({number}, breaks = c(0, 2, 4, 9), right = FALSE)
        cut(k, c(1, 2, 5), include.lowest = TRUE)
        cut({number}, c(1, 3, 5), c('low', 'mid'), inc = TRUE, right = F)
        cut(z, seq(0, 10, by = 2.5)); cut(z, quantile(z), include.lowest = TRUE)
        cut({number}, 3, ordered_result = TRUE)""",
    "few": "g; h; f; o; n; k; {logical}; {text}; m %/% 5; sign({number})",
    "date": """{date} + {c}; {date} - k; as.Date({time}); as.Date('2020-05-01')
        pmin({date}, {date}); min(day); mean(end, na.rm = TRUE)
        as.Date(k, origin = '2020-02-01'); as.Date(as.character(end))""",
    "time": "{time} + 3600 * k; as.POSIXct({date}); max(t, na.rm = TRUE); {time} - {c}",
    "span": """({date}) - ({date}); ({time}) - ({time})
        difftime({date}, {date}, units = 'weeks'); difftime({time}, {date}, units = 'days')
        abs({span}); ({span}) / 7; difftime({time}, {time})""",
    "curve": """poly({number}, 2); poly(z, degree = 3, raw = TRUE); poly(x, deg = 2)
        poly({date}, 2); bs({number}, df = 4); bs(z, degree = 1, knots = 5); bs(x, 5, deg = 2)
        bs(z, knots = c(3, 6)); bs(z, df = 5, intercept = TRUE)
        bs(z, df = 4, Boundary.knots = c(2, 8)); bs({number}); ns({number}, {c})
        ns(z, knots = c(3, 6)); ns(x, df = 3, int = TRUE); ns({date}, df = 2)
        ns(z, 3, Bound = c(2, 8))
        ns(z, 2, Boundary.knots = range(z, 0))
        ns(x, knots = quantile(x, c(0.3, 0.6))); splines::ns(u.v, 2L)
        scale({number}); scale({number}, center = FALSE); scale({number}, 1, 2)
        scale({logical}, s = F)""",
    "variable": """x; z; u.v; k; m; flag; ok; flag; ok; g; h; f; o; n; I({number}); I({number})
        I({number}); I({number}); I({logical}); I({logical}); I({logical}); (x > {c}); {factor}
        {factor}; {factor}; I({text}); {curve}; {curve}; I({span}); is.na({number})
        log({positive}); ifelse({logical}, {number}, {number}); as.numeric({date})
        pmin({number}, {number})""",
    "terms": """{variable}; {variable}; {variable}; {terms} + {terms}; {terms} + {terms}
        {variable} * {variable}; {variable}:{variable}; {variable} / {variable}
        {variable} + {variable} %in% {variable}; ({variable} + {variable} + {simple})^2
        ({variable} + {simple}):{simple}; {simple} * {simple} * {simple}
        ({simple} + {simple}) / {simple}; {simple} * {simple} - {simple}
        {simple}:{simple} + {simple}:{simple}; {simple} * {simple} %in% {simple}
        {simple}:{simple}:{simple} + {simple}; {terms} + offset({number})
        {simple} / {simple} / {simple}""",
    "simple": "x; z; k; flag; ok; g; h; f; I(x > 0)",
    "formula": """y ~ {terms}; y ~ {terms}; y ~ {terms}; y ~ {terms}; y ~ 0 + {terms}
        y ~ {terms} - 1; y ~ -1 + {terms}; log(y) ~ {terms}; y > 10 ~ {terms}
        I(y - {number}) ~ {terms}; y ~ 0 + {terms} + 1""",
    "c": "2; 3; 4; 2; 3; 2.5",
    "by": "%%; %/%",
    "compare": "<; <=; >; >=; ==; !=; <; >",
    "label": "'a'; 'b'; 'p'; 'q'; 'yes'; 'mid'; '4'",
    "contrasts": "sum; helmert; poly; treatment; contr.sum; contr.SAS; 'contr.helmert'",
}
CHOICES = {kind: re.split(r"\s*[;\n]\s*", text) for kind, text in GRAMMAR.items()}
LEAVES = {
    "number": ["x", "z", "u.v", "k", "m"],
    "logical": ["flag", "ok", "x > 0", "u.v < 3", "m >= 4", "h == 'yes'"],
    "text": ["g", "h"],
    "factor": ["f", "o", "n"],
    "date": ["day", "end"],
    "time": ["t"],
    "terms": ["{variable}"],
}
# Code whose training values jreg keeps for prediction, where R starts afresh on the new rows.
_LEARNS = re.compile(
    r"\b(mean|median|sd|var|min|max|sum|quantile|length|scale|cut|difftime|relevel|labels|t"
    r"|as\.integer|as\.numeric|ordered|interaction|as\.POSIXct)\b"
)


def draw(rng, kind, depth=0):
    deep = kind in LEAVES and rng.random() < depth / 3.5
    text = rng.choice(LEAVES[kind] if deep else CHOICES[kind])
    further = depth + (kind in LEAVES and kind != "terms") + (kind == "terms") / 2
    return re.sub(r"\{(\w+)\}", lambda slot: draw(rng, slot[1], further), text)


def ask_r(count, seed):
    rng = random.Random(seed)
    frames = [draw_frame(rng) for _ in range(FRAMES)]
    cases = [{"formula": draw(rng, "formula"), "frame": i % FRAMES} for i in range(count)]
    job = {"rows": ROWS, "copies": COPIES, "levels": LEVELS, "frames": frames, "cases": cases}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.json"
        path.write_text(json.dumps(job))
        output = subprocess.check_output(["Rscript", REFERENCE / "generated.R", path], text=True)
    answers = map(json.loads, output.splitlines())
    return frames, [case | answer for case, answer in zip(cases, answers, strict=True)]


def tables(columns, form):
    """The training rows and the new ones, in one of the forms that users hold them in."""
    frame = pd.DataFrame(columns)
    for name, levels in LEVELS.items():
        frame[name] = pd.Categorical(frame[name], levels, ordered=name == "o")
    frame = frame.astype(dict.fromkeys(["day", "end", "t"], "datetime64[ns]"))
    forms = [
        lambda f: f,
        lambda f: f.astype(dict.fromkeys(["day", "end", "t"], "datetime64[s]")).convert_dtypes(),
        lambda f: f.assign(day=f.day.dt.date, end=f.end.dt.date, g=f.g.astype(object)),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: pa.Table.from_pandas(f, preserve_index=False),
        lambda f: pl.from_pandas(f).cast({"day": pl.Date, "end": pl.Date}),
    ]
    # Polars has no ordered factors, so it holds only new rows.
    return forms[form % 5](frame[:ROWS]), forms[form // 5 % 6](frame[ROWS:].reset_index(drop=True))


# Where R stops and jreg goes on, by R's message. docs/formulas.md lists each of these.
_ONLY_JREG_FITS = {
    "a factor with one level": "contrasts can be applied only|contrasts not defined for 0",
    "gaps in poly": "missing values are not allowed in 'poly'",
    "a summary passes over gaps": r"0 \(non-NA\) cases|na.rm' is FALSE|'from' must be a fin",
    "text or numbers as a factor": "only for \\(unordered\\) factors|not interpretable as a factor"
    "|only for unordered factors",
    "a date as a number": 'not defined for "(Date|difftime|POSIXt)" objects',
}


def _close(found, expected, scale):
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    return np.allclose(found, expected, rtol=1e-6, atol=1e-6 * scale, equal_nan=True)


def outcome(case, training, new):
    """A phrase that starts with "same", "listed", "refused" or "MISMATCH"."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            fit = jreg.lm(case["formula"], training)
        except jreg.InputError as error:
            return "same: both refuse" if "error" in case else f"refused: {error}"
        if "error" in case:
            known = (why for why, says in _ONLY_JREG_FITS.items() if re.search(says, case["error"]))
            why = next(known, None)
            return f"listed: {why}" if why else f"MISMATCH: R says {case['error']}"
        if any("keeps every level" in str(each.message) for each in warned):
            return "listed: every level is kept, with a warning"
        if fit.dropped_rows.tolist() != case["dropped"]:
            if " - " in case["formula"] and set(fit.dropped_rows) < set(case["dropped"]):
                return _without_removed_column(case, fit)
            return f"MISMATCH: dropped {fit.dropped_rows.tolist()}, not {case['dropped']}"
        if fit.rank != case["rank"] or not _close(fit.rss, case["rss"], 1e-3):
            return f"MISMATCH: rank {fit.rank}, RSS {fit.rss}, not {case['rank']}, {case['rss']}"
        return _prediction(case, fit, new)


def _without_removed_column(case, fit):
    terms = fit.formula.partition("~")[2].partition("offset(")[0]
    removed = re.findall(r" - (ok|h|f)\b", case["formula"])
    if any(not re.search(rf"\b{name}\b", terms) for name in removed):
        return "listed: a removed column is not read"
    return "MISMATCH: R drops more rows"


def _prediction(case, fit, new):
    try:
        found = fit.predict(new).to_numpy()
    except jreg.InputError as error:
        if "predicted" not in case:
            return "same: both refuse to predict"
        return f"refused: to predict. {error}"
    scale = np.sqrt(case["rss"] + 1)
    if "predicted" in case:
        # R gives a number even for a row that the data cannot estimate.
        own = np.array(case["estimable"])
        if _close(found[own], np.array(case["predicted"], dtype=float)[own], scale):
            return "same"
    if "predicted" in case and not _LEARNS.search(case["formula"]):
        return f"MISMATCH: predicted {found.tolist()}, not {case['predicted']}"
    fitted = np.array(case["fitted"], dtype=float)
    if _close(found[:COPIES][~np.isnan(fitted)], fitted[~np.isnan(fitted)], scale):
        return "listed: prediction keeps the training values"
    return f"MISMATCH: predicted {found[:COPIES].tolist()} for training rows, not {fitted.tolist()}"


def outcomes(frames, cases):
    held = {}
    for number, case in enumerate(cases):
        key = case["frame"], number // FRAMES % 30
        if key not in held:
            held[key] = tables(frames[key[0]], key[1])
        yield outcome(case, *held[key])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", action="store_true")
    parser.add_argument("--refusals", action="store_true", help="print each refusal too")
    options = parser.parse_args()
    frames, cases = ask_r(options.count, options.seed)
    if options.save:
        lines = (json.dumps(each, separators=(",", ":")) for each in [frames, *cases])
        (REFERENCE / "generated.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    counts = collections.Counter()
    for case, found in zip(cases, outcomes(frames, cases), strict=True):
        kind = found.partition(":")[0]
        if kind == "MISMATCH" or (kind == "refused" and options.refusals):
            print(f"{case['formula']}  [{case['frame']}]\n    {found}")
        counts[found if kind in ("same", "listed") else kind] += 1
    for kind, count in sorted(counts.items()):
        print(f"{count:6,}  {kind}")


if __name__ == "__main__":
    main()
