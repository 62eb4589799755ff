"""Standardising a table of metrics, and reducing it to its principal components."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
from msgspec import Struct

from hetsim.core.errors import InputError, located, unknown
from hetsim.importers.tables.metrics import Metrics
from hetsim.importers.tables.profilers import Values
from hetsim.importers.tables.reader import key

DIGITS = 9
"""Z-scores are rounded to this many decimals, so that a change of units cannot break a tie."""
NOISE = 1e-9
"""A metric is constant if it varies by less than this fraction of its magnitude."""
MOST_LISTED = 8


class Space(Struct, frozen=True):
    """The standardised metrics. Workloads and metrics are sorted by name."""

    workloads: Sequence[str]
    suites: Sequence[str]  # the suite of each workload
    metrics: Sequence[str]
    z: Values  # z-scores, by workload and metric
    complete: Values  # by workload, whether none of its values was missing
    dropped: dict[str, str]  # the metrics that were left out, with the reason
    missing: dict[str, list[str]]  # by metric, the workloads that had no value
    left_out: Sequence[str]  # the workloads that lack most metrics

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
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(names[:most]) + more


def matching(what: str, names: Sequence[str], patterns: Iterable[str]) -> list[int]:
    """The indices of the names that match a pattern. A pattern that starts with `!` excludes."""
    keys, included, excluded = [key(name) for name in names], set[int](), set[int]()
    for given in patterns:
        for pattern in [given] if key(given) in keys else filter(str.strip, given.split(",")):
            wanted = key(pattern).removeprefix("!")
            found = {
                i for i, name in enumerate(keys) if name == wanted or fnmatchcase(name, wanted)
            }
            if not found:
                with located(f"--{what}"):
                    raise unknown(what.rstrip("s"), pattern.strip().removeprefix("!"), names)
            (excluded if key(pattern).startswith("!") else included).update(found)
    return sorted((included or set(range(len(names)))) - excluded)


def standardised(table: Metrics, metrics: Sequence[str], suites: Sequence[str]) -> Space:
    """Z-scores of the workloads in these `suites`, in these `metrics`. No patterns means all.

    Metrics that are constant or mostly missing are dropped, as are workloads that lack most
    metrics. Any other missing value becomes its metric's median.
    """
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
    """Principal components. `scores` and `loadings` cover the kept components and one more."""

    shares: Values  # each component's fraction of the variance
    kept: int  # how many are used for clustering
    scores: Values  # by workload and component
    loadings: Values  # the correlation of each metric with each component

    @property
    def points(self) -> Values:
        return self.scores[:, : self.kept]


def principal_components(z: Values, variance: float) -> Components:
    """Keep the fewest components that explain this fraction of the variance.

    The sign of each is chosen so that its largest loading is positive.
    """
    wide = z.shape[1] > len(z)
    eigenvalues, vectors = np.linalg.eigh(z @ z.T if wide else z.T @ z)
    nonzero = eigenvalues > NOISE * eigenvalues[-1]
    eigenvalues, vectors = eigenvalues[nonzero][::-1], vectors[:, nonzero][:, ::-1]
    shares = eigenvalues / eigenvalues.sum()
    kept = min(int(np.searchsorted(shares.cumsum(), variance - NOISE)) + 1, len(shares))
    eigenvalues, vectors = eigenvalues[: kept + 1], vectors[:, : kept + 1]
    scores = vectors * np.sqrt(eigenvalues) if wide else z @ vectors
    loadings = z.T @ scores / np.sqrt(len(z) * eigenvalues)
    signs = np.sign(loadings[np.abs(loadings).round(6).argmax(axis=0), range(len(eigenvalues))])
    return Components(shares, kept, scores * signs, loadings * signs)


def distances(points: Values, metrics: int) -> Values:
    """The distance between each two points: the RMS difference over this many `metrics`."""
    squared: Values = points @ points.T
    lengths = squared.diagonal().copy()
    squared *= -2
    squared += lengths
    squared += lengths[:, None]
    np.maximum(squared, 0, out=squared)
    squared /= metrics
    return np.sqrt(squared, out=squared).round(6, out=squared)
