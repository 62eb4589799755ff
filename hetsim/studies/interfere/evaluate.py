"""`interfere --evaluate`: scores classifiers that predict whether two kernels overlap, and gain.

The four classifiers of Carvalho et al. (FGCS 2020) learn from launch configurations. They are
compared with the majority class, the simulator, and a classifier of the simulator's outputs.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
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
from hetsim.studies.interfere.results import GAIN, InterferenceScore, PairScores
from hetsim.studies.interfere.together import KernelSet

QUESTIONS = OVERLAP, GAINS = "overlap", "gain"
RESOURCES, TIMES = "resources alone", "with solo times"
SIMULATOR, STACKED = "simulator", "simulator + learner"
PUBLISHED_METHODS = training.NEIGHBOURS, training.LOGISTIC, training.MLP, training.XGBOOST
LAUNCH_FIELDS = ("groups", "group_size", "registers", "local_memory")
LEAST_PAIRS, MAX_PAIRS = 10, 20_000
MICROSECONDS = 1e6

Pair = tuple[Request, Request]


class Inputs:
    """The features that each method is given of some pairs, with their solo times if `timed`."""

    def __init__(self, pairs: Sequence[Pair], system: System, timed: bool) -> None:
        def visible(request: Request) -> Request:
            launch = Work(**{name: getattr(request.work, name) for name in LAUNCH_FIELDS})
            return request if timed else Request(request.name, launch)

        pairs = [(visible(first), visible(second)) for first, second in pairs]
        self.requests = np.array([[*_row(a, timed), *_row(b, timed)] for a, b in pairs], float)
        # A kernel that is paired with itself needs two queues, so it gets a copy for each position.
        copies = dict.fromkeys(
            (request, position) for pair in pairs for position, request in enumerate(pair)
        )
        index = {copy: number for number, copy in enumerate(copies)}
        named = [structs.replace(r, name=f"{r.name} ({n})") for (r, _), n in index.items()]
        kernel_set = KernelSet(of_requests(named, system))
        orders = [(index[a, 0], index[b, 1]) for a, b in pairs]
        self.simulated = np.array([_simulated(kernel_set, order) for order in orders])
        # The kernel that was launched first does not always reach the GPU first, so the classifier
        # of the simulator's outputs sees both orders.
        swapped = np.array([_simulated(kernel_set, order[::-1]) for order in orders])
        self.stacked = np.c_[
            np.minimum(self.simulated, swapped), np.maximum(self.simulated, swapped)
        ]

    def features(self, method: str) -> Matrix:
        return self.stacked if method == STACKED else self.requests

    def simulator_answers(self, question: str) -> NDArray[np.bool_]:
        _, gain, overlap, *_ = self.simulated.T
        answers: NDArray[np.bool_] = overlap > 0 if question == OVERLAP else gain >= GAIN
        return answers


def _row(request: Request, timed: bool) -> list[float]:
    row = [getattr(request.work, name) for name in LAUNCH_FIELDS]
    return [*row, (request.seconds or 0.0) * MICROSECONDS] if timed else row


def _simulated(kernel_set: KernelSet, order: tuple[int, int]) -> list[float]:
    """A pair's time in microseconds, its gain, its overlap in microseconds, and two slowdowns."""
    run = kernel_set.run(order)[0]
    gain = kernel_set.serial_seconds(order) / run.seconds
    overlap = run.overlap * MICROSECONDS if run.overlaps else 0.0
    slowdowns = (t / kernel_set.solo_seconds[i] for i, t in zip(order, run.taken, strict=True))
    return [run.seconds * MICROSECONDS, gain, overlap, *slowdowns]


class BestClassifier(Struct, frozen=True, forbid_unknown_fields=True):
    """The classifier that did best on unseen kernels, for one question and one kind of input."""

    question: str  # "overlap" or "gain"
    inputs: str  # "resources alone" or "with solo times"
    method: str  # the classifier's name
    accuracy: float  # in cross-validation, from 0 to 1
    classifier: Classifier  # trained on all the pairs


class Model(Struct, frozen=True, forbid_unknown_fields=True):
    """A saved model, which `--evaluate -o` writes and `--model` reads."""

    gpu: str  # the name of the GPU on which the training pairs ran
    learners: list[BestClassifier]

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
    """The true answer for a measured pair, or None if its table does not tell."""
    if question == OVERLAP:
        return pair.overlap
    if pair.gain is None and pair.together and pair.first.seconds and pair.second.seconds:
        return pair.first.seconds + pair.second.seconds >= GAIN * pair.together
    return pair.gain


def learner_of(method: str) -> str:
    """The kind of classifier that a method trains."""
    return training.EXTRA_TREES if method == STACKED else method


def evaluate(
    pairs: Sequence[Observed], system: System, seed: int, output: Path | None, progress: Progress
) -> PairScores:
    """Cross-validate every method. With an `output`, train the best on all pairs and save them."""
    labels = {question: [_label(pair, question) for pair in pairs] for question in QUESTIONS}
    labelled_rows = {}
    for question in QUESTIONS:
        rows = [row for row, label in enumerate(labels[question]) if label is not None]
        if len(rows) >= LEAST_PAIRS:
            labelled_rows[question] = rows
    if not labelled_rows or len(pairs) > MAX_PAIRS:
        raise InputError(
            f"has {len(pairs):,} pairs, but needs from {LEAST_PAIRS} to the limit of {MAX_PAIRS:,} "
            "with 'overlap', 'gains', or both solo times and 'together'"
        )
    # If the `learn` extra is missing, fail now rather than after the simulations.
    training.train(training.XGBOOST, np.ones((1, 1)), np.ones(1))
    requests = [(pair.first, pair.second) for pair in pairs]
    timed = all(request.seconds for pair in requests for request in pair)
    progress("simulating pairs", 0)
    given = {RESOURCES: Inputs(requests, system, False)}
    if timed:
        given[TIMES] = Inputs(requests, system, True)
    kernels = [[request.name or request.work for request in pair] for pair in requests]
    scores, importance, learners = list[InterferenceScore](), {}, []
    for done, (question, inputs) in enumerate(product(labelled_rows, given)):
        progress("training", done / (len(labelled_rows) * len(given)))
        rows, score = labelled_rows[question], partial(InterferenceScore, question, inputs)
        truth = np.array([labels[question][row] for row in rows], bool)
        random_folds, unseen_folds = training.random_folds(len(rows), seed=seed), None
        with suppress(InputError):  # there may be too few kernels to hold any out
            firsts, seconds = ([kernels[row][position] for row in rows] for position in (0, 1))
            unseen_folds = training.unseen_folds(firsts, seconds, seed=seed)
        # The majority class is not cross-validated. With balanced labels, a training fold's
        # majority is the class that its test fold lacks, which would score below chance.
        majority = float(max(truth.mean(), 1 - truth.mean()))
        trained = [score(training.MAJORITY, majority, majority if unseen_folds else None)]
        for method in (*PUBLISHED_METHODS, STACKED):
            task = learner_of(method), given[inputs].features(method)[rows], truth
            with_importance = (method, inputs) == (training.XGBOOST, RESOURCES)
            on_random = training.cross_validate(*task, random_folds, seed, with_importance)
            on_unseen = None
            if unseen_folds:
                on_unseen = training.cross_validate(*task, unseen_folds, seed).accuracy
            trained.append(score(method, on_random.accuracy, on_unseen))
            if on_random.importance is not None:
                of_both_kernels = on_random.importance.reshape(2, -1).sum(axis=0).tolist()
                importance[question] = dict(zip(LAUNCH_FIELDS, of_both_kernels, strict=True))
        simulator = float(np.mean(given[inputs].simulator_answers(question)[rows] == truth))
        scores += [*trained[:-1], score(SIMULATOR, simulator, simulator), trained[-1]]
        if output:
            best = max(trained, key=_accuracy)
            features = given[inputs].features(best.method)[rows]
            classifier = saved(learner_of(best.method), features, truth, seed)
            learners.append(
                BestClassifier(question, inputs, best.method, _accuracy(best), classifier)
            )
    notes = [] if timed else ["not every kernel has a solo time, so none is used"]
    if output:
        write_record(output, Model(system.processor("gpu").name, learners))
        contents = "; ".join(f"{c.method} for {c.question} {c.inputs}" for c in learners)
        notes.append(f"{output} holds {contents}")
    return PairScores(
        system=system.name,
        title=system.name,
        table="",
        kernels=len({kernel for pair in kernels for kernel in pair}),
        counts={question: len(rows) for question, rows in labelled_rows.items()},
        scores=scores,
        importance=importance,
        time_errors=_time_errors(pairs, given[TIMES]) if timed else {},
        notes=notes,
    )


def _accuracy(score: InterferenceScore) -> float:
    return score.random_folds if score.unseen_kernels is None else score.unseen_kernels


def _time_errors(pairs: Sequence[Observed], given: Inputs) -> Mapping[str, float]:
    """The mean relative error on a pair's time, of the simulator and of two simple rules."""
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
