"""Folds hold out what they say, and classifiers find a rule that is there."""

import sys
from itertools import product

import numpy as np
import pytest

from hetsim.core.errors import HetsimError, InputError
from hetsim.studies.classifiers import training


@pytest.fixture
def cases():
    pytest.importorskip("sklearn", reason="needs the learn extra")
    pytest.importorskip("xgboost", reason="needs the learn extra")
    features = np.exp(np.random.default_rng(0).uniform(0, 12, (150, 3)))
    features[::17, 2] = np.nan
    return features, np.where(features[:, 1] > 1000, "gpu", "cpu")


def test_grouped_folds_test_each_row_once_and_split_no_group():
    groups = np.array([f"w{i % 7}" for i in range(40)])
    folds = training.grouped_folds(list(groups))
    assert sorted(np.concatenate([tested for _, tested in folds])) == list(range(40))
    assert not any(set(groups[trained]) & set(groups[tested]) for trained, tested in folds)


def test_neither_member_of_a_tested_pair_was_trained_on():
    pairs = np.array(list(product(range(12), repeat=2)))
    folds = training.unseen_folds(list(pairs[:, 0]), list(pairs[:, 1]))
    assert sorted(np.concatenate([tested for _, tested in folds])) == list(range(144))
    assert not any({*pairs[trained].flat} & {*pairs[tested].flat} for trained, tested in folds)


def test_too_few_to_hold_out_is_refused():
    with pytest.raises(InputError, match="2 or more"):
        training.grouped_folds(["a", "a"])
    with pytest.raises(InputError, match="none is left"):
        training.unseen_folds("aaaa", "bcde")


@pytest.mark.parametrize("name", [n for n in training.CLASSIFIERS if n != training.MAJORITY])
def test_a_classifier_finds_the_feature_that_decides(cases, name):
    held = training.cross_validate(name, *cases, training.random_folds(150, 3), importance=True)
    assert held.accuracy > 0.85
    assert held.importance[1] > 0.3 > 0.1 > max(held.importance[[0, 2]])


def test_noise_is_not_learnt_from_the_held_out_rows(cases):
    labels = np.random.default_rng(1).random(150) < 0.5
    held = training.cross_validate(training.XGBOOST, cases[0], labels, training.random_folds(150))
    assert held.accuracy < 0.65


def test_one_class_is_predicted_throughout(cases):
    model = training.train(training.LOGISTIC, cases[0], np.full(150, "gpu"))
    assert set(model.predict(cases[0])) == {"gpu"}


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(HetsimError, match="'learn' extra"):
        training.train(training.XGBOOST, np.ones((2, 1)), np.array([0, 1]))
