"""From a study as it was asked to the sweep that answers it."""

import math
from typing import Any, get_args

from msgspec import structs

from hetsim.core.errors import InputError, located, unknown
from hetsim.core.units import Dimension, parse_quantity
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.prediction.configurations import choose_configurations
from hetsim.prediction.search import objective_of
from hetsim.prediction.search_space import Settings
from hetsim.prediction.trace_variants import OPTIONS, Traced, as_traced, refuse
from hetsim.studies.predict import DEFAULT_WORKLOAD
from hetsim.studies.subset.saved import saved_among
from hetsim.studies.whatif.axes import MAX_POINTS, keys_in, parse_axis
from hetsim.studies.whatif.blocks import Method
from hetsim.studies.whatif.grid import Sweep
from hetsim.studies.whatif.spec import Study, several
from hetsim.studies.whatif.traces import systems_for, traces_in, with_traces

SIMULATED_UP_TO = 500
"""By default, a sweep of more points than this uses closed forms."""
USUAL_POINTS, FEW_POINTS = {1: 17, 2: 33}, 5
"""The values in a range: by the number of axes, and with more axes than that."""
MAX_AXES = 16


def sweep_of(study: Study) -> Sweep:
    """Raises `InputError` if it is past a limit, before anything is worked out."""
    method: Any = study.method
    if method not in (None, *get_args(Method)):
        raise unknown("method", method, get_args(Method))
    points = USUAL_POINTS.get(len(study.vary), FEW_POINTS) if study.points is None else study.points
    if not 2 <= points <= MAX_POINTS:
        raise InputError(f"--points is {points:,}; it needs 2, and the limit is {MAX_POINTS:,}")
    if len(study.vary) > MAX_AXES:
        raise InputError(f"the sweep has {len(study.vary)} axes; the limit is {MAX_AXES}")
    if saved := saved_among(several(study.workloads)):
        study = structs.replace(study, workloads=saved.workloads, size=study.size or saved.size)
    options = {name: getattr(study, name) for name in OPTIONS}
    declared = [
        as_traced(each, options) or load_workload(each or DEFAULT_WORKLOAD)
        for each in several(study.workloads)
    ]
    loaded, modes = _sized(declared, study), several(study.mode)
    if traces_in(declared):
        modes = [None if mode in ("recorded", "unprofiled") else mode for mode in modes]
    else:
        refuse("a workload", options)
    ways = [_settings(study, mode, len(modes) > 1) for mode in modes]
    named = systems_for(declared, several(study.system), several(study.gpu))
    contenders = choose_configurations(
        named, several(study.arch), several(study.gpu), ways, study.set
    )
    systems = [contender.target.system for contender in contenders]
    sweep = Sweep(
        workloads=loaded,
        declared=declared,
        contenders=contenders,
        axes=[parse_axis(key, given, points, systems, loaded) for key, given in study.vary.items()],
        objective=objective_of(study.objective),
        alone=len(named) == 1,
        weights=saved.weights if saved else {},
    )
    method = method or ("simulator" if math.prod(sweep.shape) <= SIMULATED_UP_TO else "closed")
    sweep = structs.replace(sweep, method=method, energy=study.pareto or method == "simulator")
    sweep = with_traces(sweep, study.method, list(study.set))
    sweep.require_within_limits()
    if study.fixed and any(axis.kind == "setting" for axis in sweep.axes):
        raise InputError("--fixed keeps one plan, so its settings cannot be varied")
    for axis in sweep.axes:
        if axis.kind == "setting" and not any(way.has_meaning(axis.key) for way in ways):
            raise InputError(f"--vary {axis.key}: has no meaning in this mode")
    hardware = [axis for axis in sweep.axes if axis.kind in ("figure", "switch")]
    for system in systems:
        keys = [key for axis in hardware for key in keys_in(system, axis.key)]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"--vary: {twice[0]} is varied twice")
    return sweep


def goal_of(study: Study) -> float | None:
    """The seconds or joules to reach."""
    if study.reach is None:
        return None
    with located("--reach"):
        if not study.vary:
            raise InputError("needs a --vary, to say what may change")
        dimension = Dimension.ENERGY if study.objective == "energy" else Dimension.TIME
        if (goal := parse_quantity(str(study.reach), dimension)) <= 0:
            raise InputError("must be above zero")
    return goal


def _sized(declared: list[Workload], study: Study) -> list[Workload]:
    """A parameter applies to the workloads that have it, and one must."""
    if len({workload.name for workload in declared}) < len(declared):
        raise InputError("two workloads have the same name")
    known = {name for workload in declared for name in workload.params}
    if len(traces_in(declared)) == len(declared):
        refuse("a trace", {"param": study.params or None, "size": study.size})
    return [
        workload
        if isinstance(workload, Traced)
        else load_workload(
            workload,
            {k: v for k, v in study.params.items() if k in workload.params or k not in known},
            study.size,
        )
        for workload in declared
    ]


def _settings(study: Study, mode: str | None, among_others: bool) -> Settings:
    """Among several modes, each takes the settings that mean something in it."""
    names = [name for name in Settings.__struct_fields__ if name != "mode"]
    given = Settings(**{name: getattr(study, name) for name in names}).fixed
    bare = Settings(mode=mode)
    return Settings(
        mode=mode, **{n: given[n] for n in given if not among_others or bare.has_meaning(n)}
    )
