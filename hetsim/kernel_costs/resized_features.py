"""Features at parameters where they were not extracted: rescaled, or interpolated between two."""

import math
from collections.abc import Callable
from statistics import fmean

from msgspec import structs

from hetsim.core.features import Features, WorkloadFeatures, combine
from hetsim.core.plan import Work
from hetsim.core.workload import Kernel, Workload
from hetsim.strategies.launches import growth
from hetsim.strategies.solo import buffer_sizes, solo_work

TOLERANCE = 0.02
"""How far interpolated counts may be from extracted ones, beyond the error of sampling."""
NEGLIGIBLE = 32.0
"""A difference of so few instructions or sectors in a whole launch changes no time."""


def states_its_growth(record: WorkloadFeatures, workload: Workload) -> bool:
    """Whether every kernel with a loop states its flops or bytes, which `rescaled` scales by."""
    kernels = workload.kernels()
    return all(
        kernels[key].flops is not None or kernels[key].bytes is not None
        for key, features in record.steps.items()
        if features.static.loops
    )


def rescaled(
    record: WorkloadFeatures,
    workload: Workload,
    grown: Callable[[Kernel, Work, Work], float] = growth,
) -> WorkloadFeatures:
    """`record` at the workload's parameters.

    By default the work follows a step's `flops` if it states them, else its `bytes`, else its
    work-items. The number of launches and the global and local sizes stay those of the extraction.
    """
    if record.params == workload.params:
        return record
    old_work, new_work = solo_work(workload.with_params(record.params)), solo_work(workload)
    sizes, kernels = buffer_sizes(workload), workload.kernels()
    steps = {}
    for key, features in record.steps.items():
        if key not in new_work:  # a phase that is repeated no times at these parameters
            continue
        old, new = old_work[key], new_work[key]
        groups = features.groups * new.groups / old.groups
        steps[key] = features.resized(groups, grown(kernels[key], old, new), sizes)
    return structs.replace(record, params=workload.params, steps=steps)


def interpolated(
    low: WorkloadFeatures, high: WorkloadFeatures, workload: Workload, name: str, power: float = 1
) -> WorkloadFeatures:
    """The features between two values of the parameter `name`. Both must have the same steps.

    The counts per work-group are linear in the parameter to this `power`, or in its logarithm if
    that is 0. A power of 1 is exact for the size of the grid, the trip count of a loop, or both.
    """
    values = (each.params[name] for each in (low, workload, high))
    start, here, end = (value**power if power else math.log(value) for value in values)
    share = (here - start) / (end - start)
    low, high = (rescaled(end, workload, by_groups) for end in (low, high))
    steps = {key: _mixed(low.steps[key], high.steps[key], share) for key in low.steps}
    return structs.replace(low, steps=steps)


def by_groups(_: Kernel, old: Work, new: Work) -> float:
    """For `rescaled`: every work-group does the same work as before."""
    return new.groups / old.groups


def _mixed(low: Features, high: Features, share: float) -> Features:
    """The weighted mean of two sets of features, in which `high` has the weight `share`."""
    weights = 1 - share, share
    means = {
        name: fmean([getattr(low, name), getattr(high, name)], weights)
        for name in ("warp_imbalance", "load_imbalance", "group_imbalance", "error", "launches")
    }
    return structs.replace(
        high if share > 0.5 else low,
        amounts=combine([low.amounts, high.amounts], weights),
        buffers={n: combine([use, high.buffers[n]], weights) for n, use in low.buffers.items()},
        **means | {"launches": round(means["launches"])},
    )


def same_shape(*records: WorkloadFeatures) -> bool:
    """Whether the records agree in all that cannot be interpolated."""
    shapes = [
        {key: _shape(features) for key, features in record.steps.items()} for record in records
    ]
    return all(shape == shapes[0] for shape in shapes)


def _shape(features: Features) -> tuple[object, ...]:
    split = features.split and (bool(features.split.obstacle), features.split.multiple)
    return (
        features.group_size,
        features.local_bytes,
        features.static.loops,
        features.inputs,
        split,
        bool(features.needs_fp64),
    )


def agrees(estimate: WorkloadFeatures, found: WorkloadFeatures) -> bool:
    """Whether interpolated features are close to the extracted ones in every main total."""
    for key, features in found.steps.items():
        allowed = TOLERANCE + 2 * math.hypot(features.error, estimate.steps[key].error)
        pairs = zip(_totals(estimate.steps[key]), _totals(features), strict=True)
        if not all(math.isclose(a, b, rel_tol=allowed, abs_tol=NEGLIGIBLE) for a, b in pairs):
            return False
    return True


def _totals(features: Features) -> list[float]:
    """The counts that decide a kernel's time."""
    amounts, traffic = features.amounts, features.total()
    issued = sum(amounts.issued.values())
    return [
        issued * features.warp_imbalance,
        issued * features.efficiency,
        *(amounts.issued.get(name, 0.0) for name in ("fp64", "special", "int_div", "barrier")),
        amounts.in_loops,
        amounts.chain,
        amounts.carried,
        amounts.load_rounds,
        sum(local.passes for local in amounts.local.values()),
        traffic.sectors,
        traffic.group_sectors,
        traffic.group_lines,
        traffic.turns,
        traffic.hottest,
    ]
