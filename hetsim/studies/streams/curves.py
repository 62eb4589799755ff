"""The curves of the study, predicted and beside any measured times."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import msgspec
from msgspec import Struct

from hetsim.core.expressions import Number
from hetsim.core.plan import Timings
from hetsim.core.progress import Progress
from hetsim.core.runtime import Shown, uncollected
from hetsim.core.system import System
from hetsim.core.system.files import parse_system
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import from_profile, timings_for
from hetsim.model.uncertainty import interval
from hetsim.prediction.parallel import side_by_side
from hetsim.prediction.predictor import Predictor
from hetsim.studies.streams.design import Design, intensity_of
from hetsim.studies.validate.record import Instance, Record

Size = tuple[tuple[str, Number], ...]
"""A workload's parameters."""
Model = Callable[[Workload], Predictor]


class Point(Struct, frozen=True, kw_only=True):
    """One number of streams. Speed-ups are over one stream; what was not measured is None."""

    streams: int
    seconds: float
    low: float
    high: float
    speedup: float
    measured_seconds: float | None = None
    measured_speedup: float | None = None


class Curve(Struct, frozen=True, kw_only=True):
    """`intensity` is kernel time over transfer time on one stream, with the dial at `dial`."""

    workload: str
    system: str
    dial: Number | None
    intensity: float
    points: Sequence[Point]


class Relative(Struct, frozen=True, kw_only=True):
    """With the same work and its best number of streams, `system`'s speed over the first's."""

    workload: str
    system: str
    dial: Number | None
    seconds: float
    performance: float


class Streams(Shown, frozen=True, kw_only=True):
    """`systems` has each one's title, and `dials` the parameter that sets each workload's work."""

    systems: Mapping[str, str]
    dials: Mapping[str, str | None]
    arrays: int
    curves: Sequence[Curve]
    relative: Sequence[Relative]
    notes: Sequence[str]
    warnings: Sequence[str] = ()  # the assumptions that decide the answer

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


class _Run(Struct, frozen=True):
    """A workload of one size on one system: its best `seconds`, and any `curve` of it."""

    curve: Curve | None
    sources: list[str]
    dial: Number | None
    seconds: float
    notes: Sequence[str]


class Curves:
    """Draws the curves of `targets`, after those of the machine that `ran` the study, if any."""

    def __init__(self, design: Design, targets: Mapping[str, Target], ran: Record | None) -> None:
        self.design, self.ran, self.targets = design, ran, dict(targets)
        self.measured_on: System | None = None
        if ran:
            own = self.measured_on = parse_system(ran.system)
            target = Target(own, own, f"{own.name}, measured on {ran.date}")
            others = {name: each for name, each in targets.items() if each.system != own}
            self.targets = {own.name: target} | {
                name + ", changed" * (name == own.name): each for name, each in others.items()
            }

    def answer(
        self, declared: Mapping[str, Workload], loaded: Mapping[str, Workload], progress: Progress
    ) -> Streams:
        cases = list(product(loaded, self.targets))
        analyses = {key: self.design.analysis(workload) for key, workload in loaded.items()}
        models = {(k, name): self.model(k, name, declared[k], analyses[k]) for k, name in cases}
        calls = [partial(self.sizes, *case, loaded[case[0]], models[case]) for case in cases]
        own = dict(zip(cases, side_by_side(calls), strict=True))
        # Systems are compared at the sizes of the first.
        first, *others = self.targets
        common = {key: own[key, first] if others else [] for key in loaded}

        def run(key: str, name: str, size: Size) -> _Run:
            predictor, curve = models[key, name](load_workload(loaded[key], dict(size))), None
            strategies = self.design.strategies
            with uncollected():
                if size in own[key, name]:
                    curve = self.curve(name, predictor, self.measured(key, name).get(size))
                sources = predictor.kernel_times([strategies[0]]).values() if curve else ()
                seconds = min(map(predictor.seconds, strategies))
            dial = self.dial(predictor.workload)
            return _Run(curve, list(sources), dial, seconds, predictor.timings.notes)

        wanted = [(*case, size) for case in cases for size in {*own[case], *common[case[0]]}]
        found = side_by_side([partial(run, *w) for w in wanted], partial(progress, "predicting"))
        runs = dict(zip(wanted, found, strict=True))
        curves, relative, notes = [], [], []
        warnings = [
            f"{loaded[key].name}: {note}"
            for key, name in cases
            for size in own[key, name]
            for note in runs[key, name, size].notes
        ]
        for key, name in cases:
            workload, whose = loaded[key], f"{name}: " * bool(others)
            if not self.design.dial_of(workload):
                notes.append(f"{workload.name} has one intensity; --dial names what sets it")
            for done in (runs[key, name, size] for size in own[key, name]):
                curves += [done.curve] if done.curve else []
                for source in done.sources:
                    notes.append(f"{whose}kernel times: {source.removesuffix(' at another size')}")
            relative += [
                Relative(
                    workload=workload.name,
                    system=name,
                    dial=(done := runs[key, name, size]).dial,
                    seconds=done.seconds,
                    performance=runs[key, first, size].seconds / done.seconds,
                )
                for size in common[key]
            ]
            notes += [f"{name}: {note}" for note in self.targets[name].system.notes]
        return Streams(
            systems={name: target.title for name, target in self.targets.items()},
            dials={w.name: self.design.dial_of(w) for w in loaded.values()},
            arrays=self.design.strategies[0].chunks,
            curves=curves,
            relative=relative,
            notes=list(dict.fromkeys(notes)),
            warnings=list(dict.fromkeys(warnings)),
        )

    def instances(self, key: str) -> list[Instance]:
        return [i for i in self.ran.instances if i.workload == key] if self.ran else []

    def measured(self, key: str, name: str) -> dict[Size, Instance]:
        """What ran of this workload on this system."""
        own = self.instances(key) if self.targets[name].system is self.measured_on else []
        return {tuple(instance.profile.params.items()): instance for instance in own}

    def sizes(self, key: str, name: str, workload: Workload, model: Model) -> list[Size]:
        return list(self.measured(key, name)) or [
            tuple(turned.params.items()) for turned in self.design.turned(workload, model)
        ]

    def model(self, key: str, name: str, declared: Workload, analysis: Analysis) -> Model:
        target, instances = self.targets[name], self.instances(key)

        def timings(workload: Workload) -> Timings:
            if not (instances and self.measured_on):
                return timings_for(workload, declared, target, len(self.targets) == 1, analysis)
            dial = self.design.dial_of(workload)
            nearest = min(
                (instance.profile for instance in instances),
                key=lambda p: abs(math.log(p.params[dial] / workload.params[dial])) if dial else 0,
            )
            return from_profile(workload, nearest, self.measured_on, analysis)

        return lambda workload: Predictor(workload, target.system, timings(workload))

    def dial(self, workload: Workload) -> Number | None:
        name = self.design.dial_of(workload)
        return workload.params[name] if name else None

    def curve(self, system: str, predictor: Predictor, instance: Instance | None) -> Curve:
        single, points = self.design.strategies[0], []
        ran = {c.strategy: statistics.median(c.times) for c in instance.cases} if instance else {}
        for strategy in self.design.strategies:
            plan, timeline = predictor.simulated(strategy)
            low, high = interval(plan, predictor.system, timeline.seconds)
            points.append(
                Point(
                    streams=strategy.streams,
                    seconds=timeline.seconds,
                    low=low,
                    high=high,
                    speedup=predictor.seconds(single) / timeline.seconds,
                    measured_seconds=ran.get(strategy),
                    measured_speedup=ran[single] / ran[strategy] if ran else None,
                )
            )
        return Curve(
            workload=predictor.workload.name,
            system=system,
            dial=self.dial(predictor.workload),
            intensity=intensity_of(predictor, single),
            points=points,
        )
