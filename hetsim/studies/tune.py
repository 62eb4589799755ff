"""The best way to run a workload on a system, what to change to get there, and what that gains."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from hetsim.core.errors import InputError, NotApplicableError
from hetsim.core.expressions import Expression
from hetsim.core.progress import Progress, silent
from hetsim.core.runtime import Shown
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import SystemLike
from hetsim.core.system.target import choose_target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.stored_profiles import store_profile
from hetsim.kernel_costs.timings import from_profile, timings_for
from hetsim.measure.rounds import Rule, budget, exactly
from hetsim.model.energy import energy
from hetsim.prediction.configurations import stale_costs
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.results import Answer, Result, judged
from hetsim.prediction.search import FULL, Objective, Search, objective_of
from hetsim.prediction.search_space import Settings, ranked, without_cpu_share
from hetsim.prediction.trace_variants import OPTIONS, as_traced, refuse, tuned

BUDGET = 60_000
"""The search stops refining once it has simulated this many commands."""
VERIFIED, WORTH_RUNNING = 5, 2.5
VERIFY_RULE = budget(seconds=5.0)
PLAIN, PINNED = Strategy("copy", "pageable"), Strategy("copy")


class Change(Struct, frozen=True):
    """One step from the plain copy: the time and energy after it, and what it alone gains."""

    what: str
    seconds: float
    joules: float | None
    gain: float | None


class Tuning(Shown, frozen=True, kw_only=True):
    """`answer` has the pick first, then the best of each other mode and the plain copies.

    `joules` and `measured` (seconds) go with those results; each is None where it is unknown.
    """

    answer: Answer
    objective: Objective
    changes: Sequence[Change]
    joules: Sequence[float | None]
    measured: Sequence[float | None]
    tried: int

    @property
    def best(self) -> Result:
        return self.answer.results[0]

    def to_dict(self) -> dict[str, Any]:
        data = self.answer.to_dict()
        for row, joules, measured in zip(data["results"], self.joules, self.measured, strict=True):
            row |= {"joules": joules, "measured_seconds": measured}
        changes = msgspec.to_builtins(self.changes)
        return data | {"objective": self.objective, "changes": changes, "tried": self.tried}


def tune(
    workload: WorkloadLike,
    *,
    system: SystemLike | None = None,
    arch: str | None = None,
    gpu: SystemLike | None = None,
    set: Mapping[str, object] | None = None,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    objective: str = "time",
    verify: bool = False,
    device: Sequence[str] = (),
    halves: bool = False,
    rounds: int | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Tuning:
    """Search every setting that `settings` (see `predict`) leaves open, for time or energy.

    With `verify`, the kernels are timed on this machine first, and the top few are run for real.
    `workload` may be a trace, with the options that `predict` takes for one.
    """
    options = {name: settings.pop(name, None) for name in OPTIONS}
    if traced := as_traced(workload, options):
        live = {"verify": verify, "device": device, "halves": halves, "rounds": rounds}
        live |= {"param": params, "size": size}
        refuse("a trace", {name: value or None for name, value in live.items()})
        if objective_of(objective) == "energy":
            raise InputError("a trace is tuned for time: its energy is unknown")
        recording = traced.recording
        answer, steps = tuned(recording, recording.target(system, arch, gpu, set), settings)
        before = [None, *(seconds for _, seconds in steps)]
        changes = [
            Change(w, t, None, b and b / t) for (w, t), b in zip(steps, before, strict=False)
        ]
        blank = [None] * len(answer.results)
        return Tuning(
            answer=answer,
            objective="time",
            changes=changes,
            joules=blank,
            measured=blank,
            tried=len(blank),
        )
    refuse("a workload", options)
    fixed, goal, declared = Settings(**settings), objective_of(objective), load_workload(workload)
    loaded = load_workload(declared, params, size)
    if verify:
        if arch or gpu or set:
            raise InputError("--verify runs on this machine, so --arch, --gpu and --set cannot")
        rule = VERIFY_RULE if rounds is None else exactly(rounds)
        return _verified(loaded, fixed, goal, system, device, halves, rule, progress)
    if device or halves or rounds is not None:
        raise InputError("--device, --halves and --rounds have a meaning only with --verify")
    target = choose_target(system, arch, gpu, set)
    timings = timings_for(loaded, declared, target, analysis=Analysis(loaded, progress=progress))
    predictor = Predictor(loaded, target.system, timings)
    tuner = Tuner(predictor, fixed, goal)
    return tuner.tuning(target.title, tuner.ranked[0], {}, stale_costs(target))


class Tuner:
    """Searches with the simulator. `ranked` has every strategy that it tried, best first."""

    def __init__(self, predictor: Predictor, settings: Settings, objective: Objective) -> None:
        self.predictor, self.objective = predictor, objective
        search = Search(
            settings,
            self._score,
            predictor.system.copies_in_one_queue,
            FULL,
            exhausted=lambda: predictor.commands_simulated > BUDGET,
        )
        self._search, self.ranked, self.skipped = search, ranked(search.scores), search.skipped

    def _score(self, strategy: Strategy) -> float:
        plan, timeline = self.predictor.simulated(strategy)
        if self.objective == "time":
            return timeline.seconds
        spent = energy(plan, timeline, self.predictor.system)
        if spent.total is None:
            raise no_power(self.predictor.system.name, spent.missing)
        return spent.total

    def joules(self, strategy: Strategy) -> float | None:
        return energy(*self.predictor.simulated(strategy), self.predictor.system).total

    def usable(self, strategies: Sequence[Strategy]) -> list[Strategy]:
        kept = []
        for strategy in dict.fromkeys(strategies):
            with suppress(NotApplicableError):
                self.predictor.simulated(strategy)
                kept.append(strategy)
        return kept

    def leaders(self) -> list[Strategy]:
        """The best of each mode, best first."""
        modes = dict.fromkeys(strategy.mode for strategy in self.ranked)
        best = (self._search.best(mode) for mode in modes)
        return [strategy for strategy in best if strategy in self.ranked]

    def shortlist(self) -> list[Strategy]:
        """The top few. Other ways of running come before other settings of the best one."""
        limit = WORTH_RUNNING * self.predictor.seconds(self.ranked[0])
        first = {(s.mode, s.on_gpu): s for s in reversed(self.ranked)}.values()
        ways = [s for s in self.ranked if s in first and self.predictor.seconds(s) < limit]
        return list(dict.fromkeys([*ways[: VERIFIED - 1], *self.ranked]))[:VERIFIED]

    def tuning(
        self,
        title: str,
        pick: Strategy,
        measured: Mapping[Strategy, float],
        notes: Sequence[str] = (),
    ) -> Tuning:
        predictor = self.predictor
        shown = self.usable([pick, *measured, *self.leaders(), PINNED, PLAIN])
        copies: dict[str, float] = {
            s.host_memory: predictor.seconds(s) for s in shown if s.mode == "copy"
        }
        answer = Answer(
            system=predictor.system.name,
            title=title,
            workload=predictor.workload.name,
            params=predictor.workload.params,
            results=judged([predictor.result(strategy) for strategy in shown], copies),
            skipped=self.skipped,
            kernel_times=predictor.kernel_times(shown),
            warnings=predictor.timings.notes,
            notes=[*self._untimed(pick), *notes, *predictor.system.notes],
        )
        return Tuning(
            answer=answer,
            objective=self.objective,
            changes=self._changes(pick),
            joules=[self.joules(strategy) for strategy in shown],
            measured=[measured.get(strategy) for strategy in shown],
            tried=len(self.ranked),
        )

    def _untimed(self, pick: Strategy) -> list[str]:
        sources = self.predictor.kernel_times([pick]).values()
        doubt = "the pick rests on kernels that were never timed; --verify times them"
        return [doubt] * any("never timed" in source for source in sources)

    def _changes(self, pick: Strategy) -> list[Change]:
        """From the plain copy to the pick, one idea at a time."""
        path = {PLAIN: "copy from pageable memory, as most programs do"}
        if pick.copies and pick.host_memory == "pinned" and self.predictor.system.link:
            path[PINNED] = "pin the host memory"
        alone = Strategy("cpu") if pick.cpu_share == 1 else without_cpu_share(pick)
        path.setdefault(alone, _advice(alone))
        if pick.splits:
            path.setdefault(pick, f"give the CPU {pick.cpu_share:.1%} of the work")
        changes, before = [], None
        for strategy in self.usable(list(path)):
            seconds, joules = self.predictor.seconds(strategy), self.joules(strategy)
            score = joules if self.objective == "energy" and joules else seconds
            changes.append(Change(path[strategy], seconds, joules, before and before / score))
            before = score
        return changes


def no_power(system: str, parts: Sequence[str]) -> InputError:
    keys = " and ".join(f"{part}.power" for part in parts)
    return InputError(f"the energy of {system} is unknown: its file needs {keys}")


def _advice(strategy: Strategy) -> str:
    if strategy.mode == "streams":
        order = "stage by stage" if strategy.order == "stage" else "chunk by chunk"
        return (
            f"cut the work into {strategy.chunks} chunks on {strategy.streams} streams, "
            f"issued {order}{', reusing device buffers' * strategy.reuse}"
        )
    return {
        "copy": "copy from pinned memory",
        "zero-copy": "drop the copies: let the kernels work on mapped host memory",
        "cpu": "run it on the CPU",
    }[strategy.mode]


def _verified(
    workload: Workload,
    settings: Settings,
    objective: Objective,
    system: SystemLike | None,
    device: Sequence[str],
    halves: bool,
    rule: Rule,
    progress: Progress,
) -> Tuning:
    """For time, the pick is the fastest that was measured. Energy is not measured."""
    # Imported here, so that tuning from a system file loads no OpenCL library.
    from hetsim.measure.harness import Trial, rounds_note, time_together
    from hetsim.studies.validate.recording import calibrated_harness

    harness, own = calibrated_harness(system, device, halves, progress)
    trial = Trial(harness, workload)
    for kind in harness.machine.devices:
        with suppress(NotApplicableError):
            trial.add_solo(kind)
    time_together([trial], Rule(5, 5, seconds=2.0, per_case=True), progress=progress)
    store_profile(profile := trial.profile(), workload, harness.system)
    for kind in harness.machine.devices:
        trial.drop_solo(kind)
    predictor = Predictor(workload, own, from_profile(workload, profile, own))
    tuner = Tuner(predictor, settings, objective)
    top = tuner.shortlist()
    for strategy in tuner.usable([*top, PINNED, PLAIN]):
        with suppress(NotApplicableError):
            trial.add(strategy)
    time_together([trial], rule, progress=progress)
    measured = {strategy: statistics.median(times) for strategy, times in trial.times.items()}
    ran = [strategy for strategy in measured if strategy in tuner.ranked]
    if not ran:
        raise NotApplicableError(f"none of the {len(top)} best strategies runs on this machine")
    pick = min(ran, key=measured.__getitem__) if objective == "time" else ran[0]
    return tuner.tuning(f"this machine, {harness.name}", pick, measured, [rounds_note(trial.times)])
