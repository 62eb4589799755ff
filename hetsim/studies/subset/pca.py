"""From metrics as they were read to points that can be compared."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
from msgspec import Struct

from hetsim.core.errors import InputError, located, unknown
from hetsim.importers.tables.metrics import Metrics
from hetsim.importers.tables.profilers import Values
from hetsim.importers.tables.reader import key

DIGITS = 9
"""Standard scores are rounded to this, so that a change of units cannot break a tie."""
NOISE = 1e-9
"""A metric is constant if it varies by less than this share of its size."""
MOST_LISTED = 8


class Space(Struct, frozen=True):
    """Standard scores `z`, by workload and metric, both in the order of their names.

    A workload is `complete` if none of its values was missing.
    """

    workloads: Sequence[str]
    suites: Sequence[str]
    metrics: Sequence[str]
    z: Values
    complete: Values
    dropped: dict[str, str]
    missing: dict[str, list[str]]
    left_out: Sequence[str]

    def notes(self) -> list[str]:
        why = {
            reason: [m for m in self.dropped if self.dropped[m] == reason] for reason in _REASONS
        }
        notes = [f"metrics that are {r} are left out: {listed(m)}" for r, m in why.items() if m]
        if self.left_out:
            notes.append(f"workloads that lack most metrics are left out: {listed(self.left_out)}")
        if self.missing:
            where = listed(
                [f"{m} of {listed(names, 3)}" for m, names in self.missing.items()], 3, "; "
            )
            notes.append(f"missing values are taken as the metric's median: {where}")
        return notes


_REASONS = _CONSTANT, _SPARSE = "constant", "mostly missing"


def listed(names: Sequence[str], most: int = MOST_LISTED, between: str = ", ") -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return between.join(names[:most]) + more


def matching(what: str, names: Sequence[str], patterns: Iterable[str]) -> list[int]:
    """The names that any pattern matches, less those that one starting with `!` does."""
    keys, taken, barred = [key(name) for name in names], set[int](), set[int]()
    for given in patterns:
        for pattern in [given] if key(given) in keys else filter(str.strip, given.split(",")):
            wanted = key(pattern).removeprefix("!")
            found = {i for i, own in enumerate(keys) if own == wanted or fnmatchcase(own, wanted)}
            if not found:
                with located(f"--{what}"):
                    raise unknown(what.rstrip("s"), pattern.strip().removeprefix("!"), names)
            (barred if key(pattern).startswith("!") else taken).update(found)
    return sorted((taken or set(range(len(names)))) - barred)


def standardised(table: Metrics, metrics: Sequence[str], suites: Sequence[str]) -> Space:
    """The workloads of these `suites` by these `metrics`; all, where there are no patterns."""
    columns = sorted(
        matching("metrics", table.metrics, metrics), key=lambda c: key(table.metrics[c])
    )
    rows = sorted(matching("suite", table.suites, suites), key=table.workloads.__getitem__)
    values = table.values[np.ix_(rows, columns)]
    known = np.isfinite(values)
    common = 2 * known.sum(axis=0) > len(rows)
    if len(rows) > 1 and not common.any():
        raise InputError("no metric has a value for most workloads; do the inputs share any?")
    kept = 2 * known[:, common].sum(axis=1) >= common.sum()
    if kept.sum() < 2:
        raise InputError("a subset needs two workloads or more; a profiler's export is one")
    common &= known[kept].any(axis=0)
    left_out = [table.workloads[row] for row in np.compress(~kept, rows)]
    rows, names = list(np.compress(kept, rows)), [table.metrics[column] for column in columns]
    dropped = dict.fromkeys(np.compress(~common, names).tolist(), _SPARSE)
    values, known = values[kept][:, common], known[kept][:, common]
    names = np.compress(common, names).tolist()
    values = np.where(known, values, np.nanmedian(np.where(known, values, np.nan), axis=0))
    values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    varies = values.std(axis=0) > NOISE
    if not varies.any():
        raise InputError("every metric is constant, so nothing tells the workloads apart")
    dropped |= dict.fromkeys(np.compress(~varies, names).tolist(), _CONSTANT)
    values, known, names = values[:, varies], known[:, varies], np.compress(varies, names).tolist()
    workloads = [table.workloads[row] for row in rows]
    return Space(
        workloads=workloads,
        suites=[table.suites[row] for row in rows],
        metrics=names,
        z=((values - values.mean(axis=0)) / values.std(axis=0)).round(DIGITS),
        complete=known.all(axis=1),
        dropped=dropped,
        missing={
            name: [workloads[row] for row in np.flatnonzero(~has)]
            for name, has in zip(names, known.T, strict=True)
            if not has.all()
        },
        left_out=left_out,
    )


class Components(Struct, frozen=True):
    """Every component's share of the variance, and the `scores` on the `kept` ones and one more.

    `loadings` are the correlations of each metric with each of those components.
    """

    shares: Values
    kept: int
    scores: Values
    loadings: Values

    @property
    def points(self) -> Values:
        return self.scores[:, : self.kept]


def principal_components(z: Values, variance: float) -> Components:
    """The fewest that hold this share of the variance. Each one's largest loading is positive."""
    wide = z.shape[1] > len(z)
    squares, vectors = np.linalg.eigh(z @ z.T if wide else z.T @ z)
    real = squares > NOISE * squares[-1]
    squares, vectors = squares[real][::-1], vectors[:, real][:, ::-1]
    shares = squares / squares.sum()
    kept = min(int(np.searchsorted(shares.cumsum(), variance - NOISE)) + 1, len(shares))
    squares, vectors = squares[: kept + 1], vectors[:, : kept + 1]
    scores = vectors * np.sqrt(squares) if wide else z @ vectors
    loadings = z.T @ scores / np.sqrt(len(z) * squares)
    signs = np.sign(loadings[np.abs(loadings).round(6).argmax(axis=0), range(len(squares))])
    return Components(shares, kept, scores * signs, loadings * signs)


def distances(points: Values, metrics: int) -> Values:
    """Between all pairs, as the root mean square of their differences in so many `metrics`."""
    apart: Values = points @ points.T
    lengths = apart.diagonal().copy()
    apart *= -2
    apart += lengths
    apart += lengths[:, None]
    np.maximum(apart, 0, out=apart)
    apart /= metrics
    return np.sqrt(apart, out=apart).round(6, out=apart)
