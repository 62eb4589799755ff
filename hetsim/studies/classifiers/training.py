"""Classifiers, cross-validation and permutation importance. These need the `learn` extra.

Features are a matrix with one row for each case, and NaN for a missing value. Labels may be of any
type that NumPy can sort.
"""

import math
import warnings
from collections.abc import Hashable, Sequence
from importlib import import_module
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hetsim.core.errors import HetsimError, InputError, unknown

Matrix = NDArray[np.float64]
Fold = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The rows to train on, and the rows to test on."""

NEIGHBOURS, LOGISTIC, MLP, XGBOOST = "k-NN", "logistic regression", "MLP", "XGBoost"
FOREST, EXTRA_TREES, MAJORITY = "random forest", "extra trees", "majority class"
CLASSIFIERS = (NEIGHBOURS, LOGISTIC, MLP, XGBOOST, FOREST, EXTRA_TREES, MAJORITY)
FOLDS = 5
SHUFFLED_ROWS = 200
"""To measure importance, a small fold is shuffled repeatedly until it has given this many rows."""


class Scaling(Struct, frozen=True, forbid_unknown_fields=True):
    """scaled = (arcsinh(feature) - centre) / spread.

    Features span orders of magnitude. arcsinh is like a logarithm, but accepts zero and negatives.
    """

    centre: list[float]  # by feature, the mean of the arcsinh
    spread: list[float]  # by feature, its standard deviation

    @classmethod
    def of(cls, features: Matrix) -> "Scaling":
        logs = np.ma.masked_invalid(np.arcsinh(features))
        spread = np.ma.filled(logs.std(axis=0), 0.0)
        centre = np.ma.filled(logs.mean(axis=0), 0.0)
        return cls(centre.tolist(), np.where(spread > 1e-12, spread, 1.0).tolist())

    def __call__(self, features: Matrix) -> Matrix:
        """A missing value is replaced by the mean."""
        scaled = (np.arcsinh(features) - self.centre) / self.spread
        return np.where(np.isfinite(scaled), scaled, 0.0)


class Trained(Struct, frozen=True):
    """A fitted classifier."""

    name: str  # one of `CLASSIFIERS`
    scaling: Scaling
    classes: NDArray[Any]  # the distinct labels, sorted
    estimator: Any  # takes scaled features, and returns indices into `classes`

    def predict(self, features: Matrix) -> NDArray[Any]:
        return self.classes[np.asarray(self.estimator.predict(self.scaling(features)), np.intp)]


class HeldOut(Struct, frozen=True):
    """The result of cross-validation."""

    predicted: NDArray[Any]  # each row's label, from the model that was not trained on it
    accuracy: float  # fraction of the rows predicted correctly
    importance: Matrix | None = None  # by feature, the accuracy lost if it is shuffled


def _library(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise HetsimError(
            "classifiers need the 'learn' extra: pip install 'hetsim[learn]'"
        ) from None


def _estimator(name: str, rows: int, seed: int) -> Any:
    """An untrained classifier. Its hyperparameters are fixed here, and are never tuned."""
    if name == NEIGHBOURS:
        return _library("sklearn.neighbors").KNeighborsClassifier(min(5, rows), algorithm="brute")
    if name == LOGISTIC:
        return _library("sklearn.linear_model").LogisticRegression(max_iter=500)
    if name == MLP:
        return _library("sklearn.neural_network").MLPClassifier(
            (32,), solver="lbfgs", alpha=1.0, max_iter=100, random_state=seed
        )
    if name == XGBOOST:
        return _library("xgboost").XGBClassifier(n_jobs=1, random_state=seed)
    if name == FOREST:
        return _library("sklearn.ensemble").RandomForestClassifier(random_state=seed)
    if name == EXTRA_TREES:  # Large leaves suit rows that come from few distinct kernels.
        return _library("sklearn.ensemble").ExtraTreesClassifier(
            40, min_samples_leaf=0.015, random_state=seed
        )
    if name == MAJORITY:
        return _library("sklearn.dummy").DummyClassifier()
    raise unknown("classifier", name, CLASSIFIERS)


def train(name: str, features: Matrix, labels: NDArray[Any], seed: int = 0) -> Trained:
    """Train one of `CLASSIFIERS`. If all labels are equal, the majority class is used instead."""
    classes, indices = np.unique(labels, return_inverse=True)
    estimator = _estimator(name, len(labels), seed)
    if len(classes) == 1:
        name, estimator = MAJORITY, _estimator(MAJORITY, len(labels), seed)
    scaling = Scaling.of(features)
    unconverged = _library("sklearn.exceptions").ConvergenceWarning
    with warnings.catch_warnings(action="ignore", category=unconverged):
        estimator.fit(scaling(features), indices)
    return Trained(name, scaling, classes, estimator)


def _assign_folds(names: Sequence[Hashable], count: int, seed: int, least: int) -> NDArray[np.intp]:
    """The fold of each entry. Folds are assigned at random, and equal names share one."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) < least:
        raise InputError(f"folds need {least} or more things to hold out, not {len(distinct)}")
    order = np.random.default_rng(seed).permutation(len(distinct)) % count
    fold = dict(zip(distinct, order, strict=True))
    return np.array([fold[name] for name in names], np.intp)


def grouped_folds(groups: Sequence[Hashable], count: int = FOLDS, seed: int = 0) -> list[Fold]:
    """Folds that hold out whole groups, given each row's group. Each row is tested once."""
    fold = _assign_folds(groups, count, seed, least=2)
    return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in np.unique(fold)]


def random_folds(rows: int, count: int = FOLDS, seed: int = 0) -> list[Fold]:
    return grouped_folds(range(rows), count, seed)


def unseen_folds(
    first: Sequence[Hashable], second: Sequence[Hashable], count: int = FOLDS, seed: int = 0
) -> list[Fold]:
    """Folds of pairs, in which neither member of a tested pair appears in the training pairs.

    Members are assigned to `count` sets, and each two sets make a fold. Each row is tested once.
    """
    sets = _assign_folds([*first, *second], count, seed, least=4).reshape(2, -1)
    low, high = sets.min(axis=0), sets.max(axis=0)
    folds = [
        (np.flatnonzero(~np.isin(sets, two).any(axis=0)), tested)
        for two in combinations_with_replacement(range(count), 2)
        if len(tested := np.flatnonzero((low == two[0]) & (high == two[1])))
    ]
    if not all(len(trained) for trained, _ in folds):
        raise InputError("too few different pairs: with both members held out, none is left")
    return folds


def cross_validate(
    name: str,
    features: Matrix,
    labels: NDArray[Any],
    folds: Sequence[Fold],
    seed: int = 0,
    importance: bool = False,
) -> HeldOut:
    """Train on each fold and predict what it holds out. The folds must test each row once."""
    predicted, kept = np.empty_like(labels), np.zeros(features.shape[1])
    generator = np.random.default_rng(seed)
    _library("sklearn")  # loads the thread pools that are limited next
    # The matrices are small, and threads that wait for a busy core only slow them down.
    with _library("threadpoolctl").threadpool_limits(1):
        for trained, tested in folds:
            model = train(name, features[trained], labels[trained], seed)
            predicted[tested] = model.predict(features[tested])
            if importance:
                kept += _right_when_shuffled(model, features, labels, tested, generator)
    accuracy = float(np.mean(predicted == labels))
    return HeldOut(predicted, accuracy, accuracy - kept / len(labels) if importance else None)


def _right_when_shuffled(
    model: Trained,
    features: Matrix,
    labels: NDArray[Any],
    tested: NDArray[np.intp],
    generator: np.random.Generator,
) -> Matrix:
    """For each column, how many `tested` rows are still right when its values are shuffled.

    The values are drawn from the whole table, because a held-out group may have only one value.
    """
    repeats, columns = math.ceil(SHUFFLED_ROWS / len(tested)), features.shape[1]
    rows = np.tile(tested, repeats)
    copies = np.tile(features[rows], (columns, 1, 1))
    for column in range(columns):
        copies[column, :, column] = generator.choice(features[:, column], len(rows))
    guesses = model.predict(copies.reshape(-1, columns)).reshape(columns, -1)
    right: Matrix = (guesses == labels[rows]).sum(axis=1) / repeats
    return right
