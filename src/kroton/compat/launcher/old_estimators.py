"""What scikit-learn used to let the program's own estimators do."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from kroton.compat.launcher.eras import may_be_old


def repair(base: Any) -> None:
    get_params, clone = base.BaseEstimator.get_params, base.BaseEstimator.__sklearn_clone__

    @functools.wraps(get_params)
    def with_missing_as_none(estimator: Any, deep: bool = True) -> Any:
        """A parameter that the constructor did not store counted as None."""
        try:
            return get_params(estimator, deep)
        except AttributeError:
            twin = object.__new__(type(estimator))
        names = inspect.signature(type(estimator)).parameters
        vars(twin).update(vars(estimator), **{n: None for n in names if not hasattr(estimator, n)})
        return get_params(twin, deep)

    @functools.wraps(clone)
    def unchecked(estimator: Any) -> Any:
        """A constructor could store a changed copy of a parameter."""
        try:
            return clone(estimator)
        except RuntimeError:
            if not may_be_old(inspect.getfile(type(estimator))):
                raise
        parameters = estimator.get_params(deep=False).items()
        return type(estimator)(**{name: base.clone(x, safe=False) for name, x in parameters})

    base.BaseEstimator.__sklearn_clone__ = unchecked
    base.BaseEstimator.get_params = with_missing_as_none
