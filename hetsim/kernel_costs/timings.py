"""The one source of kernel costs: the user's own figures, stored profiles, and the source.

`timings_for` and `from_profile` analyse the source when that is needed. What they return depends
on the workload, the system and the stored profiles, and never on what happens to be cached.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from msgspec import structs

from hetsim.core.errors import HetsimError, InputError, NotApplicableError, located
from hetsim.core.expressions import Number
from hetsim.core.plan import AnalysedStep, Timing, Timings
from hetsim.core.profile import Profile, Solo
from hetsim.core.system import Processor, System
from hetsim.core.system.files import FALLBACK, find_system, read_system
from hetsim.core.system.target import Target
from hetsim.core.units import Dimension, parse_quantity
from hetsim.core.workload import DeviceKind, HostStep, Workload
from hetsim.kernel_costs.across_sizes import blended
from hetsim.kernel_costs.analysis import MADE_UP, Analysis
from hetsim.kernel_costs.assumptions import counts_are_known, data_notes, require_data, split_notes
from hetsim.kernel_costs.stored_profiles import (
    Measured,
    change_since,
    host_times_apply,
    measurements,
)
from hetsim.model.arithmetic import norm
from hetsim.model.kernel.from_source import from_source
from hetsim.model.kernel.occupancy import Times
from hetsim.strategies.solo import buffer_sizes, distance, solo_work

GIVEN_SPREAD = 0.03
"""How well a time that the user gives is taken to repeat."""
RESIZED_SPREAD = {"gpu": 0.1, "cpu": 0.3}
"""The spread of a time that is rescaled across a factor of e in a parameter."""
DEVICES: tuple[DeviceKind, ...] = get_args(DeviceKind)


def timings_for(
    workload: Workload,
    declared: Workload,
    target: Target,
    alone: bool = True,
    analysis: Analysis | None = None,
) -> Timings:
    """The best known cost of each step of `workload`, which is `declared` with other parameters.

    Raises `InputError` for a kernel whose source cannot be analysed, and that has neither a time
    nor stated flops. Unless the target is predicted for `alone`, a time that does not say where it
    was measured is refused too. A study that asks many times passes the same `analysis` each time.
    """
    costs = _Costs(workload, analysis or Analysis(workload))
    require_data(workload, costs.features)
    stored = list(measurements(workload)) if costs.analysis.has_source else []
    for device in DEVICES:
        if getattr(target.system, device):
            costs.add_stored(stored, device, target)
    for key, step in workload.kernels().items():
        if not step.time:
            continue
        with located(f"{workload.where}: {key}.timed_on"):
            if step.timed_on is None and not alone:
                raise InputError("is needed to compare systems: name the one that gave 'time'")
            file = find_system(step.timed_on, workload.folder) if step.timed_on else None
            timed_on = read_system(file) if file else target.base
        for device, text in step.time.items():
            if processor := _processor(timed_on, target.system, device):
                seconds, work = parse_quantity(text, Dimension.TIME), solo_work(declared)[key]
                timing = Timing(seconds, work, processor, "given", GIVEN_SPREAD)
                costs.add(key, device, timing, declared.params)
    return costs.timings(target.system)


def from_profile(
    workload: Workload, profile: Profile, system: System, analysis: Analysis | None = None
) -> Timings:
    """The costs from `profile`, which was measured on `system`, perhaps at other parameters."""
    costs = _Costs(workload, analysis or Analysis(workload))
    for device in profile.kernels:
        if processor := getattr(system, device):
            costs.add_profile(profile, device, processor)
    costs.add_host_times(profile)
    return costs.timings(system)


class _Costs:
    """Collects the costs of one workload at its parameters. A later time replaces an earlier."""

    def __init__(self, workload: Workload, analysis: Analysis) -> None:
        self.workload, self.analysis = workload, analysis
        self.kernels: dict[tuple[str, DeviceKind], Timing] = {}
        self.host: dict[str, float] = {}
        self.notes: list[str] = []
        self.counted, self.failure = self._counted(workload)
        self.features = {step: counted.features for step, counted in self.counted.items()}

    def _counted(self, workload: Workload) -> tuple[Mapping[str, AnalysedStep], str]:
        try:
            return self.analysis.counted(workload), ""
        except HetsimError as error:
            return {}, str(error)

    def add_stored(self, stored: Sequence[Measured], device: DeviceKind, target: Target) -> None:
        """Add the best stored profile that still applies, and say if a better one does not."""
        for measured in _ranked(stored, device, self.workload, target):
            profile = measured.profile
            if change := change_since(profile, self.workload, self.analysis):
                if not measured.shipped:
                    note = f"the stored profile of {profile.workload} no longer applies: {change}"
                    self.notes.append(f"{note}; hetsim run measures it again")
                continue
            if not measured.shipped:  # the workload has been measured since the change
                self.notes.clear()
            processor = _processor(measured.system, target.system, device)
            assert processor is not None
            if measured.shipped:
                own = [each.profile for each in stored if each.system is measured.system]
                self._add_shipped([p for p in own if device in p.kernels], device, processor)
                return
            self.add_profile(self._allowing_for_invented_data(profile, device), device, processor)
            if host_times_apply(profile, self.workload.with_params(profile.params), self.analysis):
                self.add_host_times(profile)
            return

    def _add_shipped(
        self, profiles: Sequence[Profile], device: DeviceKind, processor: Processor
    ) -> None:
        """Blend one machine's profiles. The first is at the workload's default size."""
        first, found = profiles[0], dict[str, list[Timing]]()
        for profile in profiles[:1] if first.params == self.workload.params else profiles:
            self.add_profile(self._allowing_for_invented_data(profile, device), device, processor)
            for step in profile.kernels[device]:
                if timing := self.kernels.pop((step, device), None):
                    found.setdefault(step, []).append(timing)
        for step, timings in found.items():
            now = self.counted.get(step)
            timing = blended(timings, now) if timings[1:] and now and now.counts else timings[0]
            self.kernels[step, device] = structs.replace(
                timing, spread=min(t.spread for t in timings)
            )
        # The suite's timed host steps work on arrays whose size does not follow the problem's.
        if host_times_apply(first, self.workload.with_params(first.params), self.analysis):
            self.host |= {step: solo.seconds for step, solo in first.host.items()}

    def _allowing_for_invented_data(self, profile: Profile, device: DeviceKind) -> Profile:
        """A time on invented indices is uncertain, and one on invented loop counts is no use."""
        solos = dict(profile.kernels[device])
        for step in solos.keys() & self.features.keys():
            features = self.features[step]
            if not counts_are_known(self.workload, features):
                del solos[step]
            elif any(data.decides != "branches" for data in features.made_up.values()):
                solos[step] = Solo(
                    solos[step].seconds, math.hypot(solos[step].uncertainty, MADE_UP)
                )
        return structs.replace(profile, kernels={device: solos})

    def add_host_times(self, profile: Profile) -> None:
        """At another problem size, a host step's time follows the bytes that it touches.

        Nothing tells how it depends on any other parameter, so there the times do not apply.
        """
        now, then = self.workload, self.workload.with_params(profile.params)
        if any(then.params[name] != now.params[name] for name in now.params.keys() - {now.divide}):
            return
        # A merge works on one result from each part, whatever the size.
        self.host |= {key: solo.seconds for key, solo in profile.host.items()}
        for key, step in now.walk():
            if isinstance(step, HostStep) and key in profile.host:
                new, old = (
                    sum(sizes[name] for name in (*step.reads, *step.writes))
                    for sizes in map(buffer_sizes, (now, then))
                )
                self.host[key] = profile.host[key].seconds * (new / old if old else 1.0)

    def add_profile(self, profile: Profile, device: DeviceKind, processor: Processor) -> None:
        work = solo_work(self.workload.with_params(profile.params))
        for step, solo in profile.kernels[device].items():
            if step in work:
                timing = Timing(solo.seconds, work[step], processor, "profiled", solo.uncertainty)
                self.add(step, device, timing, profile.params)

    def add(
        self, step: str, device: DeviceKind, timing: Timing, params: Mapping[str, Number]
    ) -> None:
        """Add a time that was measured at `params`, unless it says nothing about the work now."""
        workload, kernel = self.workload, self.workload.kernels()[step]
        if changed := {name for name, value in params.items() if value != workload.params[name]}:
            resized = RESIZED_SPREAD[device] * math.sqrt(distance(params, workload))
            spread = math.hypot(timing.spread, resized)
            timing = structs.replace(timing, spread=spread, resized=True)
        # The model rescales a time by the flops that the step states, or else by its grid.
        if changed and self.analysis.shipped:
            timing = self._beyond_stated_work(step, timing, workload.with_params(params))
        elif changed and kernel.source:
            then = self._counted(workload.with_params(params))[0].get(step)
            if then and then.counts and step in self.counted:
                try:
                    timing = _moved(timing, then, self.counted[step])
                except NotApplicableError:
                    return
            elif kernel.flops is None and changed != {workload.divide}:
                return
        self.kernels[step, device] = timing

    def _beyond_stated_work(self, step: str, timing: Timing, then: Workload) -> Timing:
        """A built-in kernel's time, corrected where its stated flops do not tell its work."""
        shipped, processor, factor = self.analysis.shipped, timing.processor, 1.0
        for workload, power in ((self.workload, 1), (then, -1)):
            if shipped and shipped.unusual(workload) and step in self.counted:
                true, stated = (
                    _modelled(self.analysis.for_plans(record, workload)[step], processor).seconds
                    for record in (shipped.at(workload), shipped.as_stated(workload))
                )
                factor *= (true / stated) ** power
        return structs.replace(timing, seconds=timing.seconds + _body(timing) * (factor - 1))

    def timings(self, system: System) -> Timings:
        notes = data_notes(self.workload, self.features) + [
            f"{features.kernel}: {note}"
            for features in self.features.values()
            if features.inputs == "assumed"
            for note in features.notes
        ]
        unpriced = dict(self._unpriced()) if self.failure else {}
        if unpriced and all(device in unpriced for device in DEVICES if getattr(system, device)):
            raise InputError(next(iter(unpriced.values())))
        if self.failure:
            notes.append(
                "the source could not be analysed, so only the kernels' times or stated flops "
                f"are used: {self.failure}"
            )
        notes += [*self.notes, *split_notes(self.workload, self.features)]
        return Timings(self.kernels, self.host, self.counted, tuple(dict.fromkeys(notes)), unpriced)

    def _unpriced(self) -> Iterator[tuple[DeviceKind, str]]:
        """The devices on which the size of a kernel's buffers is all that is known of its cost."""
        for key in solo_work(self.workload):
            step = self.workload.kernels()[key]
            for device in DEVICES:
                if step.source and step.flops is None and (key, device) not in self.kernels:
                    reason = (
                        f"{self.failure}\nWithout an analysis of its source, the cost of "
                        f"'{step.kernel}' is unknown. Mend that, state the step's 'flops' or "
                        "'time', or measure it at these parameters with hetsim run"
                    )
                    yield device, reason


def _ranked(
    stored: Sequence[Measured], device: DeviceKind, workload: Workload, target: Target
) -> list[Measured]:
    """The profiles that could stand for the target's processor, from the best to the worst.

    The machine's own come first, and those of the fallback system last. A system that names no
    machine, such as one that `extends` a calibration, uses those of the processor that it copies.
    Among equals, the nearest parameters come first, and then the latest.
    """
    base = target.donor if device == "gpu" and target.donor else target.base
    processor, ranks = target.system.processor(device), []
    for position, measured in enumerate(stored):
        profile, timed = measured.profile, getattr(measured.system, device)
        if timed is None or device not in profile.kernels:
            continue
        own = profile.machine == base.machine
        copied = 0.0 if base.machine else _share_copied(timed, processor)
        if own or copied or (measured.shipped and measured.system.name == FALLBACK):
            ranks.append((own, copied, -distance(profile.params, workload), position))
    return [stored[rank[-1]] for rank in sorted(ranks, reverse=True)]


def _share_copied(timed: Processor, processor: Processor) -> float:
    """The share of fields in common, if the two have one name and over half are; else zero."""
    pairs = list(zip(structs.astuple(timed), structs.astuple(processor), strict=True))
    share = sum(one == other for one, other in pairs) / len(pairs)
    return share if timed.name == processor.name and share > 0.5 else 0.0


def _processor(timed_on: System, system: System, device: DeviceKind) -> Processor | None:
    """The processor that gave a time. The model knows an unchanged one by its identity."""
    then: Processor | None = getattr(timed_on, device)
    return system.processor(device) if then and then == getattr(system, device) else then


def _modelled(counted: AnalysedStep, processor: Processor) -> Times:
    work = structs.replace(counted.work, counts=counted.counts)
    return from_source(work, processor, processor.bandwidth)


def _body(timing: Timing) -> float:
    return max(timing.seconds - timing.processor.kernels.floor, 0.05 * timing.seconds)


def _moved(timing: Timing, then: AnalysedStep, now: AnalysedStep) -> Timing:
    """The time that the same processor would take for the work `now`, by the model from source.

    The ratio of the measured time to the modelled one is split between arithmetic and memory, in
    proportion to their shares of the timed launch. So a kernel that was timed while it was limited
    by memory keeps the modelled cost of any arithmetic that a parameter adds.
    """
    was, new = (_modelled(each, timing.processor) for each in (then, now))
    body = _body(timing)
    if not was.seconds:
        return timing
    ratio, share = body / was.seconds, was.compute / (was.compute + was.memory)
    before, after = (
        norm(t.compute * ratio**share, t.memory * ratio ** (1 - share), t.norm_exponent) * t.stretch
        for t in (was, new)
    )
    seconds = timing.seconds + body * (after / before - 1)
    return structs.replace(timing, seconds=seconds, work=now.work)
