"""scikit-learn's `cross_validation` and `grid_search`, as version 0.17 had them.

A splitter was given the number of examples, or their labels, and was then iterated over.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection as current
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import type_of_target

Split = tuple[np.ndarray, np.ndarray]


class _Splitter:
    """Iterates over what one of today's splitters gives."""

    def __init__(self, splitter: Any, n: int, labels: Any = None) -> None:
        self.n, self._splitter, self._labels = int(n), splitter, labels

    def __iter__(self) -> Iterator[Split]:
        return self._splitter.split(np.empty(self.n), groups=self._labels)

    def __len__(self) -> int:
        return self._splitter.get_n_splits(np.empty(self.n), groups=self._labels)


class PredefinedSplit(_Splitter):
    def __init__(self, test_fold: Any) -> None:
        super().__init__(current.PredefinedSplit(test_fold), len(test_fold))


class KFold(PredefinedSplit):
    """Its folds are drawn once, and the indices in each are in order."""

    def __init__(
        self, n: int, n_folds: int = 3, shuffle: bool = False, random_state: Any = None
    ) -> None:
        self.n_folds, self.idxs = _count_of_folds(n_folds, n), np.arange(int(n))
        if shuffle:
            check_random_state(random_state).shuffle(self.idxs)
        folds = np.empty(int(n), int)
        for fold, members in enumerate(np.array_split(self.idxs, self.n_folds)):
            folds[members] = fold
        self.test_folds = folds
        super().__init__(folds)


def _count_of_folds(n_folds: Any, n: int) -> int:
    if n_folds != int(n_folds) or not 2 <= n_folds <= n:
        raise ValueError(f"cannot make {n_folds} folds of {n} examples")
    return int(n_folds)


class StratifiedKFold(PredefinedSplit):
    """Each class is split as `KFold` would split it."""

    def __init__(
        self, y: Any, n_folds: int = 3, shuffle: bool = False, random_state: Any = None
    ) -> None:
        self.y, self.n_folds = np.asarray(y), _count_of_folds(n_folds, len(y))
        rng = check_random_state(random_state) if shuffle else None
        self.test_folds = np.empty(len(y), int)
        for label, count in zip(*np.unique(self.y, return_counts=True), strict=True):
            folds = KFold(max(count, self.n_folds), n_folds, shuffle, rng).test_folds
            self.test_folds[np.ravel(self.y == label)] = folds[:count]
        super().__init__(self.test_folds)


class LabelKFold(_Splitter):
    def __init__(self, labels: Any, n_folds: int = 3) -> None:
        super().__init__(current.GroupKFold(n_folds), len(labels), labels)


class LeaveOneLabelOut(_Splitter):
    def __init__(self, labels: Any) -> None:
        super().__init__(current.LeaveOneGroupOut(), len(labels), labels)


class LeaveOneOut(_Splitter):
    def __init__(self, n: int) -> None:
        super().__init__(current.LeaveOneOut(), n)


class LeavePOut(_Splitter):
    def __init__(self, n: int, p: int) -> None:
        super().__init__(current.LeavePOut(p), n)


class ShuffleSplit(_Splitter):
    def __init__(
        self,
        n: int,
        n_iter: int = 10,
        test_size: Any = 0.1,
        train_size: Any = None,
        random_state: Any = None,
    ) -> None:
        sizes = {"test_size": test_size, "train_size": train_size}
        super().__init__(current.ShuffleSplit(n_iter, **sizes, random_state=random_state), n)
        self.n_iter, self.random_state = n_iter, random_state
        first = next(current.ShuffleSplit(1, **sizes, random_state=0).split(np.empty(self.n)))
        self.n_train, self.n_test = map(len, first)


class StratifiedShuffleSplit(ShuffleSplit):
    def __init__(self, y: Any, *args: Any, **options: Any) -> None:
        super().__init__(len(y), *args, **options)
        self.y = np.asarray(y)

    def __iter__(self) -> Iterator[Split]:
        rng = check_random_state(self.random_state)
        _, classes, counts = np.unique(self.y, return_inverse=True, return_counts=True)
        trained = np.round(self.n_train * (counts / self.n)).astype(int)
        tested = np.minimum(counts - trained, np.round(self.n_test * (counts / self.n)).astype(int))
        for _ in range(self.n_iter):
            train, test = [], []
            for label, count in enumerate(counts):
                members = np.flatnonzero(classes == label)[rng.permutation(count)]
                train.extend(members[: trained[label]])
                test.extend(members[trained[label] :][: tested[label]])
            # Rounding can leave either part short, and then it is filled from what is left over.
            lacking = self.n_train - len(train), self.n_test - len(test)
            if max(lacking) > 0:
                spare = rng.permutation(np.setdiff1d(np.arange(self.n), train + test))
                train.extend(spare[: max(lacking[0], 0)])
                test.extend(spare[::-1][: max(lacking[1], 0)][::-1])
            yield rng.permutation(train), rng.permutation(test)


def check_cv(cv: Any, X: Any = None, y: Any = None, classifier: bool = False) -> Any:
    if not (cv is None or isinstance(cv, int | np.integer)):
        return cv
    if classifier and y is not None and type_of_target(y) in ("binary", "multiclass"):
        return StratifiedKFold(y, int(cv or 3))
    return KFold(X.shape[0] if hasattr(X, "shape") else len(X), int(cv or 3))


def cross_val_score(
    estimator: Any, X: Any, y: Any = None, scoring: Any = None, cv: Any = None, **options: Any
) -> np.ndarray:
    cv, params = check_cv(cv, X, y, is_classifier(estimator)), options.pop("fit_params", None)
    return current.cross_val_score(
        estimator, X, y, scoring=_scoring(scoring), cv=cv, params=params, **options
    )


def cross_val_predict(estimator: Any, X: Any, y: Any = None, cv: Any = None, **options: Any) -> Any:
    cv, params = check_cv(cv, X, y, is_classifier(estimator)), options.pop("fit_params", None)
    return current.cross_val_predict(estimator, X, y, cv=cv, params=params, **options)


def _scoring(name: Any) -> Any:
    losses = ("log_loss", "mean_absolute_error", "mean_squared_error", "median_absolute_error")
    return f"neg_{name}" if name in losses else name


class Score(NamedTuple):
    parameters: dict[str, Any]
    mean_validation_score: float
    cv_validation_scores: np.ndarray


class _Search(BaseEstimator):
    """Runs one of today's searches, whose results and methods it passes on."""

    @abstractmethod
    def _search(self, **options: Any) -> Any: ...

    def fit(self, X: Any, y: Any = None) -> _Search:
        splits = list(check_cv(self.cv, X, y, is_classifier(self.estimator)))
        # With `iid`, each fold counted in proportion to its size.
        weights = [len(test) if self.iid else 1 for _, test in splits]

        def scores(results: dict[str, Any]) -> list[Score]:
            table = np.transpose([results[f"split{n}_test_score"] for n in range(len(splits))])
            means = np.average(table, 1, weights)
            return [*map(Score, results["params"], means, table)]

        def best(results: dict[str, Any]) -> int:
            return int(np.nanargmax([score.mean_validation_score for score in scores(results)]))

        names = ("n_jobs", "verbose", "pre_dispatch", "error_score")
        options = {name: getattr(self, name) for name in names}
        refit = best if self.refit else False
        search = self._search(scoring=_scoring(self.scoring), cv=splits, refit=refit, **options)
        self.search_ = search.fit(X, y, **self.fit_params or {}).set_params(refit=self.refit)
        self.grid_scores_ = scores(search.cv_results_)
        self.best_params_, self.best_score_, _ = self.grid_scores_[best(search.cv_results_)]
        return self

    def __getattr__(self, name: str) -> Any:
        if "search_" not in vars(self) or name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.search_, name)


@dataclass(eq=False, repr=False)
class GridSearchCV(_Search):
    estimator: Any
    param_grid: Any
    scoring: Any = None
    fit_params: Any = None
    n_jobs: int = 1
    iid: bool = True
    refit: bool = True
    cv: Any = None
    verbose: int = 0
    pre_dispatch: Any = "2*n_jobs"
    error_score: Any = "raise"

    def _search(self, **options: Any) -> Any:
        return current.GridSearchCV(self.estimator, self.param_grid, **options)


@dataclass(eq=False, repr=False)
class RandomizedSearchCV(_Search):
    estimator: Any
    param_distributions: Any
    n_iter: int = 10
    scoring: Any = None
    fit_params: Any = None
    n_jobs: int = 1
    iid: bool = True
    refit: bool = True
    cv: Any = None
    verbose: int = 0
    pre_dispatch: Any = "2*n_jobs"
    random_state: Any = None
    error_score: Any = "raise"

    def _search(self, **options: Any) -> Any:
        options.update(n_iter=self.n_iter, random_state=self.random_state)
        return current.RandomizedSearchCV(self.estimator, self.param_distributions, **options)


def fetch_mldata(dataname: str, *args: Any, **options: Any) -> Any:
    """It imports, so that a program can still take another way to its data."""
    raise OSError(
        f"cannot fetch {dataname!r}: mldata.org has closed. See sklearn.datasets.fetch_openml"
    )
