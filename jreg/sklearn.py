"""Offer scikit-learn estimators, built on `jreg.subsets` and `jreg.polynomial`."""

import copy
import itertools
import math
import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

import jreg
from jreg._api.arguments import several, whole_number
from jreg._api.polynomial.degrees import MOST_COLUMNS
from jreg._design.tables.conversion import unmasked
from jreg._design.wording import listing
from jreg._extras import needs_extra
from jreg._stored import ESTIMATORS, register
from jreg.errors import DataError, InputError

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_selection import SelectorMixin
    from sklearn.model_selection import check_cv
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["BestSubsetRegressor", "BestSubsetSelector", "PolynomialRegressor"]

_USUAL_DEGREE = 10


def _with_nan(values: Any) -> Any:
    """Turn masked entries into NaN, since scikit-learn would read the numbers under the mask."""
    masked = isinstance(values, np.ma.MaskedArray)
    return unmasked(values.astype(np.float64)) if masked else values


class _Estimator(BaseEstimator):
    """Turn scikit-learn's arguments into those of the verbs. Rows are matched by position."""

    devices: Any

    def __sklearn_clone__(self) -> Self:
        """Share the devices with the clone, since JAX's cannot be copied."""
        bare = copy.copy(self).set_params(devices=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(devices=self.devices)

    def __getstate__(self) -> dict[str, Any]:
        """JAX's devices belong to one process, so a pickle keeps only a name such as "gpu"."""
        state, named = super().__getstate__(), isinstance(self.devices, str)
        return {name: value for name, value in state.items() if named or name != "devices"}

    def _features(self, X: Any, reset: bool) -> pd.DataFrame:
        if self._keeps_columns(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if len(lacking := X.columns[X.isna().any()]):
                raise DataError(f"X has NaN in {listing(lacking)}. Impute or drop those rows.")
            return X.set_axis(self._names(), axis=1)
        values = validate_data(self, _with_nan(X), reset=reset)
        return pd.DataFrame(values, columns=self._names(), copy=False)

    def _keeps_columns(self, X: Any) -> bool:
        """Return whether X goes to the verb as it is, rather than as a matrix of numbers."""
        return False

    def _names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        return [f"x{j}" for j in range(self.n_features_in_)]

    def _training(self, X: Any, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Any, Any]:
        # y comes first, because validating it alone forgets the feature names.
        y = validate_data(self, y=_with_nan(y), y_numeric=True)
        X = self._features(X, reset=True)
        if len(y) == 1:
            raise DataError("X has 1 sample, which leaves nothing to compare models on.")
        if sample_weight is not None:
            weights = _with_nan(sample_weight)
            weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
            sample_weight = column_or_1d(weights)
        check_consistent_length(X, y, sample_weight)
        return X, y, sample_weight

    def _arguments(self: Any, **changed: Any) -> dict[str, Any]:
        """Return the parameters under the verb's names, such as intercept for fit_intercept."""
        own = {each.name.removeprefix("fit_"): getattr(self, each.name) for each in fields(self)}
        cv = own.pop("cv")
        ours = isinstance(cv, Integral) or (isinstance(cv, str) and cv == "loo")
        return own | changed | {"folds": cv if ours else check_cv(cv)}


@dataclass(repr=False, eq=False)
class _BestSubset(_Estimator):
    criterion: str | float = "aic"
    _: KW_ONLY
    include: Iterable[str | int] = ()
    exclude: Iterable[str | int] = ()
    min_size: int = 0
    max_size: int | None = None
    exclusive: Iterable[Iterable[str | int]] = ()
    max_vif: float | None = None
    cv: Any = 10
    seed: int = 0
    fit_intercept: bool = True
    top: int | None = 1
    method: str = "auto"
    time_limit: float | None = None
    devices: Any = None
    progress: bool | None = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search every subset of the features. ``sample_weight`` is the verb's ``weights``."""
        X, y, weights = self._training(X, y, sample_weight)
        arguments = self._arguments(
            include=self._named("include", self.include),
            exclude=self._named("exclude", self.exclude),
            max_size=self._size_limit(X, y, weights) if self.max_size is None else self.max_size,
            exclusive=[
                group if isinstance(group, str) else self._named("exclusive", group)
                for group in several(self.exclusive)
            ],
        )
        self.search_ = jreg.subsets(X, y, weights=weights, **arguments)
        if not self.search_.exact:
            warnings.warn(
                f"The search ran out of time, and a model may be better by {self.search_.gap:g}. "
                "Raise time_limit.",
                ConvergenceWarning,
                stacklevel=2,
            )
        # A column called Intercept is the term `Intercept`, in backticks.
        chosen = {term if term in X else term[1:-1] for term in self.search_.table.terms[0]}
        self.support_ = np.array([name in chosen for name in X])
        return self

    def _keeps_columns(self, X: Any) -> bool:
        return isinstance(X, pd.DataFrame) and any(dtype.kind not in "fiub" for dtype in X.dtypes)

    def _named(self, argument: str, features: Any) -> list[str]:
        names, features = self._names(), several(features)
        for feature in features:
            if isinstance(feature, bool) or not (
                isinstance(feature, str)
                or (isinstance(feature, Integral) and 0 <= int(feature) < len(names))
            ):
                raise InputError(
                    f"{argument} takes names, or positions from 0 to {len(names) - 1}; "
                    f"found {listing([feature])}."
                )
        return [feature if isinstance(feature, str) else names[feature] for feature in features]

    def _size_limit(self, X: pd.DataFrame, y: np.ndarray, weights: Any) -> int | None:
        """Limit the size to half the distinct samples, if the features could fit them all exactly.

        Larger models than that are not identified even without noise, yet they would win.
        """
        fitted_exactly = X.shape[1] - len(several(self.exclude)) + self.fit_intercept
        samples = zip(X.itertuples(index=False, name=None), y, strict=True)
        distinct = set()
        for sample in samples if weights is None else itertools.compress(samples, weights):
            distinct.add(sample)
            if len(distinct) > fitted_exactly:
                return None
        least = whole_number("min_size", self.min_size, 0)
        return max(len(distinct) // 2, least, len(several(self.include)))


class BestSubsetRegressor(RegressorMixin, _BestSubset):
    """Least squares on the best subset of the features.

    The arguments are those of `jreg.subsets`, with ``cv`` for ``folds`` and ``fit_intercept`` for
    ``intercept``. Constraints take features by name or position.

    Attributes:
        support_: Whether each feature was chosen.
        search_: The `jreg.Subsets`.
        model_: The chosen model's `jreg.Fit`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 4))
    >>> BestSubsetRegressor("bic").fit(X, 2 * X[:, 1] + rng.normal(size=100) / 99).coef_.round(1)
    array([0., 2., 0., 0.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search every subset of the features, and fit the best."""
        super().fit(X, y, sample_weight)
        self.model_ = self.search_.best
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row from the chosen model."""
        check_is_fitted(self)
        return self.model_.predict(self._features(X, reset=False)).to_numpy(copy=True)

    @property
    def coef_(self) -> np.ndarray:
        """A coefficient per feature, which is 0 where it was left out."""
        slopes = self.model_.coef.drop("Intercept", errors="ignore").fillna(0)
        if tuple(slopes.index) != self.search_.table.terms[0]:
            raise AttributeError("A factor has a coefficient per level, so see model_.coef.")
        coef = np.zeros(self.n_features_in_)
        coef[self.support_] = slopes
        return coef

    @property
    def intercept_(self) -> float:
        """The intercept, which is 0 without ``fit_intercept``."""
        return float(self.model_.coef.get("Intercept", 0))


class BestSubsetSelector(SelectorMixin, _BestSubset):
    """Keep the features of the best linear model. The arguments are `BestSubsetRegressor`'s.

    Attributes:
        support_: Whether each feature was chosen.
        search_: The `jreg.Subsets`.
    """

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass(repr=False, eq=False)
class PolynomialRegressor(RegressorMixin, _Estimator):
    """Least squares on the polynomial of the best degree.

    The arguments are those of `jreg.polynomial`, with ``cv`` for ``folds``. ``max_degree=None``
    is 10, or less where the full surface would have more coefficients than half the samples.

    Attributes:
        degree_: The chosen degree, or one per feature used with ``degrees="each"``.
        support_: False for a feature that is constant or a combination of those before it.
        search_: The `jreg.Polynomial`.
        model_: The chosen degree's `jreg.Fit`.

    >>> x = np.linspace(-1, 1, 50)
    >>> PolynomialRegressor(criterion="bic").fit(x[:, None], x**3 + np.sin(999 * x) / 50).degree_
    3
    """

    max_degree: Any = None
    criterion: str | float = "aic"
    _: KW_ONLY
    degrees: str = "total"
    min_degree: int = 0
    alpha: float = 0.05
    cv: Any = 10
    seed: int = 0
    devices: Any = None
    progress: bool | None = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit every degree and keep the best. ``sample_weight`` is the verb's ``weights``."""
        X, y, weights = self._training(X, y, sample_weight)
        self.support_ = np.ones(X.shape[1], dtype=bool)
        # If features are passed over, this fit tells which new rows the data cannot estimate.
        self._linear: jreg.Fit | None = None
        if X.shape[1] > 1 and self.degrees == "total":
            # One aliased feature would leave no surface but the constant.
            linear = jreg.lm(X, y, weights)
            self._linear = linear if linear.aliased and linear.df_resid else None
            estimated = linear.coef.notna().to_numpy()[1:]
            self.support_ = estimated if estimated.any() else self.support_
        X = X.loc[:, self.support_]
        response = next(name for k in itertools.count() if (name := "y" + "_" * k) not in X)
        top = self._degree_limit(len(y) if weights is None else np.count_nonzero(weights))
        arguments = self._arguments(max_degree=top, weights=weights)
        self.search_ = jreg.polynomial(f"{response} ~ .", X.assign(**{response: y}), **arguments)
        self.degree_, self.model_ = self.search_.degree, self.search_.best
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row from the chosen polynomial."""
        check_is_fitted(self)
        X = self._features(X, reset=False)
        values = self.model_.predict(X).to_numpy(copy=True)
        if self._linear is not None:
            values[self._linear.predict(X).isna().to_numpy()] = np.nan
        return values

    def _degree_limit(self, samples: Any) -> Any:
        if self.degrees != "total":
            return _USUAL_DEGREE if self.max_degree is None else self.max_degree
        if self.max_degree is None:
            top, columns = _USUAL_DEGREE, min(samples // 2, MOST_COLUMNS)
        else:
            top, columns = whole_number("max_degree", self.max_degree, 1), samples - 1
        features = int(self.support_.sum())
        fitting = itertools.takewhile(
            lambda degree: math.comb(features + degree, degree) <= columns, range(1, top + 1)
        )
        return min(top, max(1, whole_number("min_degree", self.min_degree, 0), *fitting))


register(ESTIMATORS)
