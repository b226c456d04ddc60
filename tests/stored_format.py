"""Results that between them hold every stored kind, recorded once for each version of the format.

After adding a step to the migration, run `python -m tests.stored_format`. It writes
reference/format-N.pickle.gz for the new version N, and never replaces a file.
"""

import gzip
import math  # noqa: F401 (a formula reads it)
import pickle

import jreg
from jreg._stored import VERSION
from tests import stored, stored_rest
from tests.data import ROOT


def fixture(name):
    return pickle.loads(gzip.decompress((ROOT / f"tests/reference/{name}.pickle.gz").read_bytes()))


def _lm(terms):
    return lambda: jreg.lm(f"y ~ {terms}", stored.FRAME)


CALLS = {
    **stored.CALLS,
    **{f"rest {name}": call for name, call in stored_rest.CALLS.items()},
    "mixed powers": _lm("g + g:I(year^2) + g:I(year^3)"),
    "rest best_subsets": lambda: jreg.kernels.best_subsets(stored_rest.X, stored_rest.Y, 2),
    "code": _lm("as.numeric(day) + I(flag * x) + I(g == 'a') + I(w / w.std())"),
    "logical and module": _lm("x:flag + I(x * math.pi)"),
    "code across rows": _lm("x.rank()"),
    "old lm": lambda: pickle.loads(fixture("results-0.2.0")["lm functions"]["pickle"]),
    "old polynomial": lambda: pickle.loads(fixture("rest-0.2.0")["used polynomial"][0]),
}


def figures(name, result):
    """The result's numbers and predictions, in lists and dicts."""
    if name.startswith("rest ") or name == "old polynomial":
        return stored_rest.figures(result)
    predictions = stored.predictions if name != "code across rows" else lambda _: None
    models = stored.models(result).items()
    return {key: [stored.figures(model), predictions(model)] for key, model in models}


if __name__ == "__main__":
    results = {name: call() for name, call in CALLS.items()}
    records = {name: (pickle.dumps(each), figures(name, each)) for name, each in results.items()}
    with (ROOT / f"tests/reference/format-{VERSION}.pickle.gz").open("xb") as file:
        file.write(gzip.compress(pickle.dumps(records), mtime=0))
