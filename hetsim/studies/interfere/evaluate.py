"""Classifiers of overlap and gain, scored beside the simulator and the majority class."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from hetsim.core.errors import InputError
from hetsim.core.files import write_record
from hetsim.core.plan import Work
from hetsim.core.progress import Progress
from hetsim.core.system import System
from hetsim.importers.tables.launch_configs import Observed, Request
from hetsim.studies.classifiers import training
from hetsim.studies.classifiers.portable import Classifier, saved
from hetsim.studies.classifiers.training import Matrix
from hetsim.studies.interfere.kernels import of_requests
from hetsim.studies.interfere.results import PairScores, Score
from hetsim.studies.interfere.together import GAIN, Roster

QUESTIONS = OVERLAP, GAINS = "overlap", "gain"
RESOURCES, TIMES = "resources alone", "with solo times"
SIMULATOR, STACKED = "simulator", "simulator + learner"
PAPERS = training.NEIGHBOURS, training.LOGISTIC, training.MLP, training.XGBOOST
ASKED = ("groups", "group_size", "registers", "local_memory")
LEAST_PAIRS, MAX_PAIRS = 10, 20_000
MICROSECONDS = 1e6

Pair = tuple[Request, Request]


class Inputs:
    """What each method is given of some pairs: their `requests`, or what is `simulated` of those.

    A simulated row has the joint time, the gain, the overlap and each one's slowdown.
    """

    def __init__(self, pairs: Sequence[Pair], system: System, timed: bool) -> None:
        def seen(request: Request) -> Request:
            asked = Work(**{name: getattr(request.work, name) for name in ASKED})
            return request if timed else Request(request.name, asked)

        pairs = [(seen(first), seen(second)) for first, second in pairs]
        self.requests = np.array([[*_row(a, timed), *_row(b, timed)] for a, b in pairs], float)
        # A kernel that is paired with itself needs a second queue.
        seats = dict.fromkeys(
            (request, side) for pair in pairs for side, request in enumerate(pair)
        )
        number = {seat: index for index, seat in enumerate(seats)}
        named = [structs.replace(r, name=f"{r.name} ({n})") for (r, _), n in number.items()]
        roster = Roster(of_requests(named, system))
        orders = [(number[a, 0], number[b, 1]) for a, b in pairs]
        self.simulated = np.array([_simulated(roster, order) for order in orders])
        other = np.array([_simulated(roster, order[::-1]) for order in orders])
        # Which kernel reaches the device first is not always the one that was launched first.
        self.stacked = np.c_[np.minimum(self.simulated, other), np.maximum(self.simulated, other)]

    def features(self, method: str) -> Matrix:
        return self.stacked if method == STACKED else self.requests

    def answers(self, question: str) -> NDArray[np.bool_]:
        return self.simulated[:, 2] > 0 if question == OVERLAP else self.simulated[:, 1] >= GAIN


def _row(request: Request, timed: bool) -> list[float]:
    asked = [getattr(request.work, name) for name in ASKED]
    return asked + [(request.seconds or 0.0) * MICROSECONDS] * timed


def _simulated(roster: Roster, order: tuple[int, int]) -> list[float]:
    both = roster.pair(order)
    slowdowns = (taken / roster.alone[i] for i, taken in zip(order, both.taken, strict=True))
    overlap = both.overlap * both.overlaps * MICROSECONDS
    return [both.seconds * MICROSECONDS, roster.in_turn(order) / both.seconds, overlap, *slowdowns]


class Chosen(Struct, frozen=True, forbid_unknown_fields=True):
    """The learner that did best on a `question`, given these `inputs`, on unseen kernels."""

    question: str
    inputs: str
    method: str
    accuracy: float
    classifier: Classifier


class Model(Struct, frozen=True, forbid_unknown_fields=True):
    """Trained on pairs that ran on `gpu`."""

    gpu: str
    learners: list[Chosen]

    def classify(self, pairs: Sequence[Pair], system: System) -> dict[str, list[bool]]:
        """Each question's answer for each pair."""
        if self.gpu != (name := system.processor("gpu").name):
            raise InputError(
                f"was trained for {self.gpu}, not {name}; name its system with --system"
            )
        timed = all(request.seconds for pair in pairs for request in pair)
        timed = timed and any(chosen.inputs == TIMES for chosen in self.learners)
        given = Inputs(pairs, system, timed)
        return {
            chosen.question: chosen.classifier.predict(given.features(chosen.method)).tolist()
            for chosen in self.learners
            if (chosen.inputs == TIMES) == timed
        }


def _label(pair: Observed, question: str) -> bool | None:
    if question == OVERLAP:
        return pair.overlap
    if pair.gain is None and pair.together and pair.first.seconds and pair.second.seconds:
        return pair.first.seconds + pair.second.seconds >= GAIN * pair.together
    return pair.gain


def learner_of(method: str) -> str:
    return training.EXTRA_TREES if method == STACKED else method


def evaluate(
    pairs: Sequence[Observed], system: System, seed: int, output: Path | None, progress: Progress
) -> PairScores:
    """With an `output`, the best learner of each kind is trained on all the pairs and saved."""
    labels = {question: [_label(pair, question) for pair in pairs] for question in QUESTIONS}
    rows = {q: [i for i, label in enumerate(own) if label is not None] for q, own in labels.items()}
    rows = {question: own for question, own in rows.items() if len(own) >= LEAST_PAIRS}
    if not rows or len(pairs) > MAX_PAIRS:
        raise InputError(
            f"has {len(pairs):,} pairs, but needs from {LEAST_PAIRS} to the limit of {MAX_PAIRS:,} "
            "with 'overlap', 'gains', or both solo times and 'together'"
        )
    training.train(training.XGBOOST, np.ones((1, 1)), np.ones(1))  # fails now without the extra
    both = [(pair.first, pair.second) for pair in pairs]
    timed = all(request.seconds for pair in both for request in pair)
    progress("simulating pairs", 0)
    given = {RESOURCES: Inputs(both, system, False)}
    given |= {TIMES: Inputs(both, system, True)} if timed else {}
    kernels = [[request.name or request.work for request in pair] for pair in both]
    scores, importance, learners = list[Score](), {}, []
    for done, (question, inputs) in enumerate(product(rows, given)):
        progress("training", done / (len(rows) * len(given)))
        own = rows[question]
        truth = np.array([labels[question][i] for i in own], bool)
        mixed, unseen = training.random_folds(len(own), seed=seed), None
        with suppress(InputError):
            sides = ([kernels[i][side] for i in own] for side in (0, 1))
            unseen = training.unseen_folds(next(sides), next(sides), seed=seed)
        # Of balanced answers, a fold's majority is what its test lacks, and scores below chance.
        usual = float(max(truth.mean(), 1 - truth.mean()))
        found = [Score(question, inputs, training.MAJORITY, usual, usual if unseen else None)]
        for method in (*PAPERS, STACKED):
            task = learner_of(method), given[inputs].features(method)[own], truth
            weigh = (method, inputs) == (training.XGBOOST, RESOURCES)
            held = training.cross_validate(*task, mixed, seed, weigh)
            apart = training.cross_validate(*task, unseen, seed).accuracy if unseen else None
            found.append(Score(question, inputs, method, held.accuracy, apart))
            if held.importance is not None:
                summed = held.importance.reshape(2, -1).sum(axis=0).tolist()
                importance[question] = dict(zip(ASKED, summed, strict=True))
        right = float(np.mean(given[inputs].answers(question)[own] == truth))
        scores += [*found[:-1], Score(question, inputs, SIMULATOR, right, right), found[-1]]
        if output:
            best = max(found, key=_accuracy)
            features = given[inputs].features(best.method)[own]
            classifier = saved(learner_of(best.method), features, truth, seed)
            learners.append(Chosen(question, inputs, best.method, _accuracy(best), classifier))
    notes = [] if timed else ["not every kernel has a solo time, so none is used"]
    if output:
        write_record(output, Model(system.processor("gpu").name, learners))
        kept = "; ".join(f"{c.method} for {c.question} {c.inputs}" for c in learners)
        notes.append(f"{output} holds {kept}")
    return PairScores(
        system=system.name,
        title=system.name,
        table="",
        kernels=len({kernel for pair in kernels for kernel in pair}),
        counts={question: len(own) for question, own in rows.items()},
        scores=scores,
        importance=importance,
        time_errors=_time_errors(pairs, given[TIMES]) if timed else {},
        notes=notes,
    )


def _accuracy(score: Score) -> float:
    return score.random_folds if score.unseen_kernels is None else score.unseen_kernels


def _time_errors(pairs: Sequence[Observed], given: Inputs) -> Mapping[str, float]:
    true = np.array([pair.together or np.nan for pair in pairs])
    alone = np.array([[pair.first.seconds, pair.second.seconds] for pair in pairs], float)
    guesses = {
        SIMULATOR: given.simulated[:, 0] / MICROSECONDS,
        "sum": alone.sum(1),
        "max": alone.max(1),
    }
    if np.isnan(true).all():
        return {}
    return {name: float(np.nanmean(abs(guess / true - 1))) for name, guess in guesses.items()}
