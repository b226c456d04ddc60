"""Terms as release 0.2.0 fitted, pickled and predicted them, when code had NumPy's meaning.

Run with that release's `jreg`, this file wrote reference/terms-0.2.0.pickle.gz. Never remake it.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jreg

ROWS = np.arange(36)
FRAME = pd.DataFrame({name: np.sin(ROWS**2 + k * ROWS) for k, name in enumerate("yxz")}).assign(
    m=lambda f: f.z.where(ROWS % 5 != 1),
    k=ROWS % 4 + 2,
    g=np.array(list("abc"))[ROWS // 2 % 3],
    flag=ROWS % 7 < 3,
    day=(np.datetime64("2020-01-01") + 9 * ROWS).astype("datetime64[s]"),
)
TRAINING, NEW = FRAME[:30], FRAME[30:].assign(x=FRAME.x / 2)
TERMS = """I((x > 0) + (z > 0)); I(flag + (x > 0)); I(x > 0 | m > 0); I(!(m > 0)); 0 + flag; x:flag
    ifelse(is.na(m), 0, x > 0); ifelse(k > 3, x, m); I(2 * k %% 3); I(k == '3'); round(k / 20, 1)
    I(x - mean(x, trim=0.2)); I(x - mean(m)); I(x / sd(x) - median(z)); x %in% g; is.na(m)
    relevel(factor(k), ref=3); factor(k, levels=c(5, 4, 3, 2)); C(g, Sum); C(x > 0); lag(x)
    scale(x); I(scale(x).clip(-1, 1)); center(m); standardize(x); poly(x, 3); poly(x, 2)[2]
    bs(x, df=5); cr(x, df=4); cc(x, df=3); I(x > x.quantile(0.4)); np.digitize(x, bins); m.fillna(0)
    ifelse(x > 0, 'up', 'down'); I(day.dt.month); log(k, 2); pd.cut(x, bins); g.isin(c('a', 'b'))"""
REFUSED = ["as.numeric(day)", "x.rank()"]
CURVES = ["log(k)", "I(x - mean(x))", "I(x + ((x > 0) + (z > 0)))"]
bins = [-1, -0.3, 0.3, 1]


def _records():
    for term in [*(term.strip() for term in TERMS.replace("\n", ";").split(";")), *REFUSED]:
        fit = jreg.lm(f"y ~ {term}", TRAINING)
        predicted = None if term in REFUSED else fit.predict(NEW).tolist()
        yield term, (pickle.dumps(fit), fit.coef.tolist(), predicted)
    for term in CURVES:
        curve = jreg.polynomial(f"y ~ {term}", TRAINING, 2)
        stored, fit = pickle.dumps(curve), curve.fit(2)
        yield f"polynomial {term}", (stored, fit.coef.tolist(), fit.predict(NEW).tolist())


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(gzip.compress(pickle.dumps(dict(_records())), mtime=0))
