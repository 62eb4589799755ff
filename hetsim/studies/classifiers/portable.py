"""A binary classifier stored as plain numbers. Loading one runs no code, and needs only NumPy and
SciPy.
"""

import json
import math

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hetsim.core.errors import InputError
from hetsim.studies.classifiers import training
from hetsim.studies.classifiers.training import Matrix, Scaling, Trained


class Layer(Struct, frozen=True, forbid_unknown_fields=True):
    """A dense layer: outputs = inputs @ weights + biases."""

    weights: list[list[float]]  # by input and output
    biases: list[float]  # by output


class Tree(Struct, frozen=True, forbid_unknown_fields=True):
    """A decision tree, as one entry for each node. The root is node 0."""

    left: list[int]  # the child for rows whose feature is at most `value`; negative at a leaf
    right: list[int]  # the child for the other rows
    feature: list[int]  # the column that the node tests
    value: list[float]  # the node's threshold, or a leaf's score

    def scores(self, rows: Matrix) -> Matrix:
        left, right, feature = map(np.array, (self.left, self.right, self.feature))
        value, node = np.array(self.value), np.zeros(len(rows), np.intp)
        while len(inner := np.flatnonzero(left[node] >= 0)):
            at = node[inner]
            node[inner] = np.where(rows[inner, feature[at]] <= value[at], left[at], right[at])
            if (node[inner] <= at).any():
                raise ValueError("a tree leads back to itself")
        return value[node]


class Classifier(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """It answers yes where `bias` plus the scores of its parts is above zero."""

    name: str  # the method that was trained
    scaling: Scaling  # applied to the features first
    bias: float = 0.0
    trees: list[Tree] = []  # of a forest, or of gradient boosting
    layers: list[Layer] = []  # of a neural network, with ReLU between them
    points: list[list[float]] = []  # the scaled training rows of k-nearest neighbours
    votes: list[float] = []  # 1 or -1 for each of those rows
    neighbours: int = 0  # k, the number of rows that vote

    def predict(self, features: Matrix) -> NDArray[np.bool_]:
        try:
            return self._scores(self.scaling(features)) > 0
        except (ValueError, IndexError, OverflowError) as error:
            raise InputError(f"the {self.name} classifier is damaged ({error})") from None

    def _scores(self, rows: Matrix) -> Matrix:
        scores = np.full(len(rows), self.bias)
        single = rows.astype(np.float32).astype(float)  # The libraries' trees compare in float32.
        for tree in self.trees:
            scores += tree.scores(single)
        if self.layers:
            for depth, layer in enumerate(self.layers):
                inputs = np.maximum(rows, 0) if depth else rows
                rows = inputs @ np.array(layer.weights) + layer.biases
            scores += rows[:, 0]
        if self.points:
            from scipy.spatial import KDTree

            nearest = KDTree(self.points).query(
                rows, range(1, min(self.neighbours, len(self.points)) + 1)
            )[1]
            scores += np.array(self.votes)[nearest].sum(axis=1)
        return scores


def saved(name: str, features: Matrix, labels: NDArray[np.bool_], seed: int = 0) -> Classifier:
    """Train one of `training.CLASSIFIERS` on all these rows, and convert it to plain numbers."""
    model = training.train(name, features, labels, seed)
    fitted, name, scaling = model.estimator, model.name, model.scaling
    if name == training.MAJORITY:
        return Classifier(name, scaling, 1.0 if model.predict(features[:1])[0] else -1.0)
    if name == training.NEIGHBOURS:
        points, votes = scaling(features).tolist(), np.where(labels, 1.0, -1.0).tolist()
        return Classifier(name, scaling, points=points, votes=votes, neighbours=fitted.n_neighbors)
    if name == training.LOGISTIC:
        layer = Layer(fitted.coef_.T.tolist(), fitted.intercept_.tolist())
        return Classifier(name, scaling, layers=[layer])
    if name == training.MLP:
        both = zip(fitted.coefs_, fitted.intercepts_, strict=True)
        return Classifier(name, scaling, layers=[Layer(w.tolist(), b.tolist()) for w, b in both])
    if name == training.XGBOOST:
        return _boosted(model)
    trees = []
    for tree in (each.tree_ for each in fitted.estimators_):
        value = np.where(tree.children_left < 0, tree.value[:, 0, 1] - 0.5, tree.threshold)
        parts = tree.children_left, tree.children_right, tree.feature, value
        trees.append(Tree(*(part.tolist() for part in parts)))
    return Classifier(name, scaling, trees=trees)


def _boosted(model: Trained) -> Classifier:
    learner = json.loads(model.estimator.get_booster().save_raw("json"))["learner"]
    prior = float(learner["learner_model_param"]["base_score"].strip("[]"))
    trees = []
    for tree in learner["gradient_booster"]["model"]["trees"]:
        value = np.array(tree["split_conditions"], np.float32)
        # XGBoost goes left only below its threshold.
        value = np.where(np.array(tree["left_children"]) < 0, value, np.nextafter(value, -np.inf))
        trees.append(
            Tree(
                tree["left_children"], tree["right_children"], tree["split_indices"], value.tolist()
            )
        )
    return Classifier(model.name, model.scaling, math.log(prior / (1 - prior)), trees)
