"""Results pickle as a versioned plain state, and those of earlier releases give their numbers."""

import copy
import functools
import io
import pickle
import pickletools
import subprocess
import sys

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest

import jreg
from jreg._stored import VERSION, restore
from jreg._stored.kinds import ESTIMATORS, KINDS, OWN_NUMBERS
from jreg._stored.migration import OLD_MODULES
from tests import stored, stored_format, stored_rest

fixture = functools.cache(stored_format.fixture)
FORMATS = range(1, VERSION + 1)

FRAME = pd.DataFrame(np.sin(np.arange(64.0) ** 2).reshape(16, 4), columns=list("yxzw"))
FRAME = FRAME.assign(g=list("ab") * 8, x=FRAME.x.where(FRAME.index != 3))
FORMULA = "y ~ x + I(x^2) + I(z - mean(z)) + g"
# reference/results-0.1.0.pickle.gz is a dict of these calls' results. Never remake it.
CALLS = {
    "lm": lambda: jreg.lm(f"{FORMULA} + offset(w)", FRAME, weights=np.arange(16)),
    "subsets": lambda: jreg.subsets(FORMULA, FRAME, include=["g", "I(z - mean(z))"]),
    "stepwise": lambda: jreg.stepwise(FORMULA, FRAME),
    "average": lambda: jreg.average(FORMULA, FRAME),
    "ridge": lambda: jreg.ridge(FORMULA, FRAME, [1, 2]),
    "polynomial": lambda: jreg.polynomial("y ~ x", FRAME, 3),
    "bootstrap": lambda: jreg.bootstrap(FORMULA, FRAME, reps=9),
    "simulate": lambda: jreg.simulate([1], reps=9),
    "conditioning": lambda: jreg.conditioning(FORMULA, FRAME),
}


# That release drew other random numbers, so these are its own figures and some of what it printed.
DRAWN = {
    "bootstrap": (
        {"size": [0, 1, 1, 2, 3], "wins": [5, 1, 1, 1, 1], "share": [5 / 9] + [1 / 9] * 4},
        ["(55.6%): (none)", "9 resamples of 15 rows (1 dropped", "I(z - mean(z)) 0.111111"],
    ),
    "simulate": (
        {"bias": [0.004735791365866], "sd": [0.07831034106136], "mean_se": [0.09914887012566]},
        ["9 replicates of each scenario, n=100", "x1 1 0.0047 0.0783 0.0991 1 1 1"],
    ),
}


@pytest.mark.parametrize("name", DRAWN)
def test_random_results_of_release_0_1_0(name):
    old, (figures, printed) = fixture("results-0.1.0")[name], DRAWN[name]
    assert old.table.dtypes.equals(CALLS[name]().table.dtypes)
    assert_holds(old.table.to_dict("list"), figures)
    assert all(part in " ".join(repr(old).split()) for part in printed)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in DRAWN])
def test_release_0_1_0(name):
    old, fresh = stored_format.fixture("results-0.1.0")[name], CALLS[name]()
    pd.testing.assert_frame_equal(old.table, fresh.table)
    assert repr(old) == repr(fresh)
    old, fresh = (getattr(result, "best", result) for result in (old, fresh))
    if hasattr(fresh, "predict"):
        pd.testing.assert_series_equal(old.predict(FRAME[:6]), fresh.predict(FRAME[:6]))
    if isinstance(fresh, jreg.Fit):
        pd.testing.assert_frame_equal(old.influence(), fresh.influence())
        pd.testing.assert_frame_equal(old.anova(3), fresh.anova(3))


def assert_holds(found, recorded, where=""):
    """Everything recorded is found. A later release may add members and columns."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for own, value in zip(found, recorded, strict=True):
            assert_holds(own, value, where)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-9, abs=1e-12, nan_ok=True), where
    else:
        assert found == recorded, where


@pytest.mark.parametrize("name", [*stored.CALLS, *stored.CHANGED_TERMS])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_release_0_2_0(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")  # the width that the results were printed at
    record = fixture("results-0.2.0")[name]
    result = pickle.loads(record["pickle"])
    assert repr(result) == record["repr"]
    for part, model in stored.models(result).items():
        assert_holds(stored.figures(model), record["figures"][part], part)
        try:
            predicted = stored.predictions(model)
        except jreg.JregError as error:
            terms = model.formula.partition(" ~ ")[2].split(" + ")
            names_a_term = any(len(term) > 1 and term in str(error) for term in terms)
            if not (name in stored.CHANGED_TERMS and names_a_term):
                raise
        else:
            assert_holds(predicted, record["predictions"][part], part)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("name", stored_rest.CALLS)
def test_whatever_else_a_release_could_pickle(name, release):
    packed, figures = fixture(f"rest-{release}")[name]
    result = pickle.loads(packed)
    assert_holds(stored_rest.figures(result), figures)
    assert_holds(stored_rest.figures(pickle.loads(pickle.dumps(result))), figures)


def test_every_version_of_the_format_opens():
    for version in FORMATS:
        for name, (packed, figures) in fixture(f"format-{version}").items():
            assert_holds(stored_format.figures(name, pickle.loads(packed)), figures, name)


def old_pickles():
    """Every pickle that releases 0.1.0 and 0.2.0 made of one result."""
    yield from (record["pickle"] for record in fixture("results-0.2.0").values())
    for name in ("terms-0.2.0", "rest-0.1.0", "rest-0.2.0"):
        yield from (record[0] for record in fixture(name).values())


@functools.cache
def new_pickles():
    return {name: pickle.dumps(call()) for name, call in stored_format.CALLS.items()}


def modules_in(packed):
    """The modules that a pickle asks for."""
    names = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(module)
            return super().find_class(module, name)

    Listing(io.BytesIO(packed)).load()
    return names


def layouts(pickles):
    """Each kind in these pickles, with the names of the fields that it must have."""
    found = set()

    def note(version, kind, fields):
        # A frame's fields are pandas' own.
        names = () if kind == "printed frame" else fields.keys() - OWN_NUMBERS.get(kind, set())
        found.add((kind, *sorted(names)))
        return restore(version, kind, fields)

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            return note if (named := super().find_class(module, name)) is restore else named

    for packed in pickles:
        Noting(io.BytesIO(packed)).load()
    return found


@pytest.mark.parametrize("name", stored_format.CALLS)
def test_a_pickle_names_nothing_of_jreg_but_the_restoring_function(name):
    result = pickle.loads(new_pickles()[name])
    before = stored_format.figures(name, result)  # This fills the cached properties too.
    packed = pickle.dumps(result, protocol=3)  # Up to this protocol, one opcode holds each name.
    named = {text for code, text, _ in pickletools.genops(packed) if code.name == "GLOBAL"}
    libraries = ("builtins", "numpy", "pandas", "pyarrow")
    assert {each for each in named if not each.startswith(libraries)} == {"jreg._stored restore"}
    again = pickle.loads(packed)
    assert type(again) is type(result)
    assert repr(again) == repr(result) or name == "rest group fits"  # which prints its address
    np.testing.assert_equal(stored_format.figures(name, again), before)


def test_the_fixtures_hold_every_kind_and_every_old_module():
    kinds = {kind for kind, *_ in layouts(new_pickles().values())}
    assert kinds == {*KINDS, *ESTIMATORS} - {"compensated"}
    named = {name for packed in old_pickles() for name in modules_in(packed)}
    ours = {module.removeprefix("jreg.") for module in named if module.startswith("jreg.")}
    assert ours == {*OLD_MODULES, "sklearn"}


def test_fields_change_only_with_a_migration():
    """If this fails, add a step to `migration.STEPS`, and see tests/stored_format.py."""
    today = layouts(new_pickles().values())
    versions = [[packed for packed, _ in fixture(f"format-{each}").values()] for each in FORMATS]
    for pickles in [old_pickles(), *versions]:
        assert layouts(pickle.dumps(pickle.loads(packed)) for packed in pickles) <= today
    assert layouts(versions[-1]) == today


@pytest.mark.parametrize("name", ["lm chunks", "regressor"])
def test_an_old_pickle_opens_before_jreg_is_imported(name):
    record = fixture("results-0.2.0")[name]
    program = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, input=record["pickle"], capture_output=True, check=True)
    assert done.stdout.decode().strip() == type(pickle.loads(record["pickle"])).__name__


def test_a_later_format_is_refused():
    class Later:
        def __reduce__(self):
            return restore, (VERSION + 1, "a later kind", {})

    with pytest.raises(jreg.InputError, match=f"later release of jreg, in format {VERSION + 1}"):
        pickle.loads(pickle.dumps(Later()))


def test_cached_properties_are_left_out_but_for_the_results_own_numbers():
    fit = jreg.lm(FORMULA, FRAME)
    fit.coef  # noqa: B018
    before = pickle.dumps(fit)
    fit.summary(), fit.influence(), jreg.vif(fit)
    assert len(pickle.dumps(fit)) == len(before)
    estimates = pickle.loads(before)._estimates
    assert {"coef", "kept", "full_model"} <= {*vars(estimates), *vars(estimates.sample)}


def through_joblib(value):
    joblib.dump(value, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


COPIERS = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "cloudpickle": lambda value: pickle.loads(cloudpickle.dumps(value)),
    "joblib": through_joblib,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("copier", COPIERS)
def test_shared_objects_stay_shared(copier):
    found = jreg.subsets(FORMULA, FRAME)
    fit = found.best
    first, second, again, same = COPIERS[copier]([found, fit, fit, copy.copy(fit)])
    assert second is again
    assert second is not fit
    assert same._estimates is second._estimates
    assert second._estimates.design.source is first._design.source
    pd.testing.assert_series_equal(second.predict(FRAME), fit.predict(FRAME))


@pytest.mark.parametrize("copier", ["cloudpickle", "deepcopy"])
def test_a_formula_keeps_the_callers_function_and_variables(copier):
    def shifted(x):
        return x + 3

    knots = [-0.3, 0.3]  # noqa: F841
    fit = jreg.lm("y ~ log(shifted(z)) + bs(w, knots=knots)", FRAME)
    pd.testing.assert_series_equal(COPIERS[copier](fit).predict(FRAME), fit.predict(FRAME))
