"""How well the P100 labels of Carvalho et al. can be predicted, with both kernels unseen.

python benchmarks/interfere_ceiling.py kernels-P100.db

Each learner is scored on five splits of the kernels into folds, none of which played a part in
choosing it. The later rows use facts that no prediction has, to show where the errors come from.
"""

import sqlite3
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import hetsim
from hetsim.importers.tables.launch_configs import Observed, read_pairs
from hetsim.studies.classifiers import training
from hetsim.studies.interfere.evaluate import (
    LAUNCH_FIELDS,
    PUBLISHED_METHODS,
    STACKED,
    Inputs,
    learner_of,
)

SEEDS = range(101, 106)
LONG = 40e-6
"""About the usual time between the two launches."""
FIRSTS = """SELECT mangledName, avg((id_kernel1 = _id_) = (k1_start < k2_start))
FROM concurrent_experiment JOIN Kernels ON _id_ IN (id_kernel1, id_kernel2)
WHERE id_kernel1 != id_kernel2 GROUP BY _id_"""


def unseen(learner: str, features: training.Matrix, pairs: list[Observed], question: str) -> str:
    rows = [row for row, pair in enumerate(pairs) if getattr(pair, question) is not None]
    truth = np.array([getattr(pairs[row], question) for row in rows])
    names = [pairs[row].first.name for row in rows], [pairs[row].second.name for row in rows]
    splits = ((training.unseen_folds(*names, seed=seed), seed) for seed in SEEDS)
    right = [training.cross_validate(learner, features[rows], truth, *d).accuracy for d in splits]
    return f"{fmean(right):.1%} ({min(right):.1%} to {max(right):.1%})"


def explained(features: training.Matrix, values: list[float]) -> float:
    """The share of their variance that a regression explains for kernels that it has not seen."""
    scaled = training.Scaling.of(features)(features)
    guesses = cross_val_predict(RidgeCV(np.logspace(-1, 3, 9)), scaled, values, cv=LeaveOneOut())
    return float(1 - np.mean((guesses - values) ** 2) / np.var(values))


def main(path: Path) -> None:
    pairs, system = read_pairs(path)[0], hetsim.load_system("p100")
    first = dict(sqlite3.connect(f"file:{path}?immutable=1", uri=True).execute(FIRSTS))
    both = [(pair.first, pair.second) for pair in pairs]
    given = {"resources": Inputs(both, system, False), "with times": Inputs(both, system, True)}
    longer_first = [sorted(pair, key=lambda kernel: -kernel.seconds) for pair in both]
    start_rates = np.array([[first[a.name], first[b.name]] for a, b in longer_first])
    with_start_rates = np.c_[
        given["with times"].stacked, start_rates, start_rates[:, 0] - start_rates[:, 1]
    ]
    for question in ("overlap", "gain"):
        for name, inputs in given.items():
            for method in (*PUBLISHED_METHODS, STACKED):
                right = unseen(learner_of(method), inputs.features(method), pairs, question)
                print(f"{question}, {name}, {method}: {right}", flush=True)
        right = unseen(learner_of(STACKED), with_start_rates, pairs, question)
        print(f"{question}, also given how often each kernel starts first: {right}")
        labels = {(p.first, p.second): getattr(p, question) for p in pairs if p.first != p.second}
        twice = [(values, labels.get((b, a))) for (a, b), values in labels.items()]
        same = fmean(one == other for one, other in twice if None not in (one, other))
        print(f"{question}, the same for a pair that is named the other way round: {same:.1%}")
    for count in range(3):
        values = [
            p.overlap
            for p in pairs
            if (p.first.seconds > LONG) + (p.second.seconds > LONG) == count
        ]
        print(
            f"{count} long kernels: {len(values) / len(pairs):.0%} of pairs, "
            f"{fmean(values):.0%} overlap"
        )
    kernels = list(dict.fromkeys(pair.first for pair in pairs))
    known = np.array(
        [[*(getattr(k.work, n) for n in LAUNCH_FIELDS), k.seconds * 1e6] for k in kernels]
    )
    times, firsts = (
        np.log(known[:, -1]).tolist(),
        [first[kernel.name] for kernel in kernels],
    )
    print(f"variance of log solo time that requests explain: {explained(known[:, :-1], times):.0%}")
    print(f"of how often a kernel starts first, with its time: {explained(known, firsts):.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
