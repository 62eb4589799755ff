"""The kernels that are on one device's units together, and what each asks of the resources.

Kernels are served in order of arrival. One with many more groups than there is room for is flowing:
it takes all that room, wave after wave, and those behind it wait. Its last groups are settled on
particular units, in cohorts that give their room back layer by layer. So a kernel causes a few
events, however many groups it has.
"""

import math
from collections.abc import Sequence

from hetsim.model.block_scheduler.distribution import deal, heap_depth, last_wave, piled
from hetsim.model.block_scheduler.pipelines import ISSUE
from hetsim.model.block_scheduler.sm_contention import unit_speeds
from hetsim.model.block_scheduler.state import Bank, Cohort, Progress, Resident
from hetsim.model.block_scheduler.waves import Waves

FEW = 2
"""Groups that fill the room so many times at most are settled as room appears, and do not flow.

Unless they are a chunk's, the room counts as so many times what is free, up to a whole wave.
"""
ALONE = [(1.0, "")]


def _among_own(cohort: Cohort, cohorts: Sequence[Cohort]) -> float:
    """Its most speed: groups that end together gain nothing by having reached a unit apart."""
    waves = cohort.kernel.waves
    depth = min(waves.depth, sum([each.depth for each in cohorts if each.kernel is cohort.kernel]))
    whole = waves.tenure(depth)
    if waves.step or (waves.layer < waves.held and waves.stalls.pooled < whole.most):
        return 1.0
    return cohort.tenure.seconds / whole.seconds


def _speeds(cohorts: Sequence[Cohort], lines: float) -> list[tuple[float, str]]:
    """On a unit with `lines` of first cache. A step's chunks share it as one launch's groups do."""
    step = cohorts[0].kernel.waves.step
    if len(cohorts) == 1 and (step or cohorts[0].tenure.lines <= lines):
        return ALONE
    if not step and len({cohort.kernel for cohort in cohorts}) < len(cohorts):
        pairs = zip(cohorts, unit_speeds(cohorts, lines), strict=True)
        return [min(found, (_among_own(each, cohorts), ISSUE)) for each, found in pairs]
    if not step or any(cohort.kernel.waves.step != step for cohort in cohorts):
        return unit_speeds(cohorts, lines)
    depth = sum([cohort.depth for cohort in cohorts])
    speeds = [each.tenure.seconds / each.kernel.waves.tenure(depth).seconds for each in cohorts]
    return [(min(1.0, speed), ISSUE) for speed in speeds]


class Residents:
    """Starts with a kernel that has so far had the units to itself, and has `run.left` to go."""

    def __init__(self, run: Progress, waves: Waves, now: float) -> None:
        first = Resident(run, waves, now)
        self.kernels, self._banks = {id(run): first}, [Bank(waves.units)]
        self._running: dict[Resident, list[tuple[Cohort, float, str]]] = {}
        self._calm, self._blocked = True, False
        self._drained = 1.0  # the least local memory that units had which have just become idle
        first.unplaced, first.room = waves.last, waves.width
        self._lone: Resident | None = first  # its `run.left` covers its last wave too

    def add(self, run: Progress, waves: Waves, now: float) -> None:
        self.kernels[id(run)] = Resident(run, waves, now)

    def stage_ended(self, run: Progress, elapsed: float) -> bool:
        """Whether the kernel has ended, and not just its flow or some of its cohorts."""
        kernel = self.kernels[id(run)]
        if kernel is self._lone:
            kernel.unplaced = 0
        elif kernel.room:
            run.left = 0.0
            return False
        self._release([c for c in kernel.cohorts if c.left / c.speed <= run.left * (1 + 1e-9)])
        if kernel.cohorts or kernel.unplaced:
            return False
        del self.kernels[id(run)]
        kernel.advance(elapsed)
        if kernel.delayed():
            run.limit = max(kernel.lost, key=kernel.lost.__getitem__)
        return True

    def _joined(self, kernel: Resident) -> None:
        """Find a kernel that has flowed through all the units where it has got to."""
        run, self._lone = kernel.run, None
        run.left -= kernel.tail()
        if run.left <= 0 or kernel.unplaced == kernel.waves.groups:
            kernel.waited = ""
            self._settle(kernel, kernel.unplaced, [kernel.waves.held])
            kernel.unplaced = kernel.room = 0
            for cohort in kernel.cohorts:
                cohort.left += run.left

    def _release(self, cohorts: Sequence[Cohort]) -> None:
        for cohort in cohorts:
            cohort.bank.release(cohort)
            if not cohort.bank.cohorts and cohort.bank.carved < self._drained:
                self._drained = cohort.bank.carved
        idle = [bank for bank in self._banks if not bank.cohorts]
        for bank in idle[1:]:
            idle[0].count += bank.count
            self._banks.remove(bank)

    def uses(self, now: float, elapsed: float) -> list[dict[str, float]]:
        """Place what can be placed, and give each running kernel's uses. `pace` must follow."""
        if self._lone:
            self._joined(self._lone)
        blocker, queue, crowded = "", 0.0, 0.0
        flowing: dict[Bank, Cohort] = {}
        for kernel in self.kernels.values():
            kernel.advance(elapsed)
            if kernel.cohorts and (ended := [c for c in kernel.cohorts if c.left < 0]):
                self._release(ended[len(ended) == len(kernel.cohorts) :])
            if kernel.waves.layer < kernel.waves.held:
                for cohort in kernel.cohorts:
                    cohort.shed()
        for kernel in self.kernels.values():
            if kernel.unplaced:
                if kernel.unplaced == kernel.waves.groups:
                    kernel.run.start = now
                blocker = blocker or self._place(kernel, flowing)
                if blocker:
                    kernel.waited, kernel.behind = blocker, crowded
            if (kernel.room or kernel.cohorts) and (stalls := kernel.waves.stalls).pooled:
                queue = max(queue, stalls.queue)
                crowded = max(crowded, (stalls.pooled - stalls.jam) ** kernel.waves.exponent)
        self._calm, self._blocked = not blocker, bool(blocker)
        self._drained = 1.0
        return self._asked(flowing, queue)

    def _asked(self, flowing: dict[Bank, Cohort], queue: float) -> list[dict[str, float]]:
        """Find each cohort's speed on its units, and what each kernel then wants of the device."""
        running = self._running = {k: [] for k in self.kernels.values() if k.cohorts or k.room}
        for bank in self._banks:
            cohorts, speeds = bank.cohorts, bank.speeds
            if bank in flowing:
                lines = bank.lines if cohorts else flowing[bank].kernel.waves.lines
                speeds = _speeds(cohorts := [*cohorts, flowing[bank]], lines)
            elif cohorts and not speeds:
                speeds = bank.speeds = _speeds(cohorts, bank.lines)
            for cohort, (speed, cause) in zip(cohorts, speeds, strict=True):
                running[cohort.kernel].append((cohort, speed, cause))
        uses = []
        for kernel, own in running.items():
            if kernel.waves.stalls.rounds and queue:
                own[:] = [kernel.loading(*each, queue) for each in own]
            rate = sum([c.depth * c.bank.count * speed / c.tenure.seconds for c, speed, _ in own])
            uses.append({name: need * rate for name, need in kernel.waves.shared.items()})
        return uses

    def _place(self, kernel: Resident, flowing: dict[Bank, Cohort]) -> str:
        """Settle its groups or let them flow. If some must wait, returns the limit to blame."""
        run, waves = kernel.run, kernel.waves
        rooms = [bank.room(waves) for bank in self._banks]
        depths = [depth for depth, _ in rooms]
        places = list(zip(depths, self._banks, strict=True))
        total = sum([depth * bank.count for depth, bank in places])
        remaining, unended = kernel.remaining()
        if unended <= total:
            self._settle(kernel, max(1, math.ceil(remaining - 1e-6)), depths)
            kernel.unplaced = kernel.room = 0
            return ""
        soon = total if waves.step else min(FEW * total, waves.width)
        if total and not kernel.room and (kernel.cohorts or unended <= FEW * soon):
            self._settle(kernel, total, depths)
            kernel.unplaced -= total
        elif total:
            if total != kernel.room:
                layer = sum([min(waves.layer, depth) * bank.count for depth, bank in places])
                kernel.room, kernel.unplaced = total, last_wave(unended, total, layer)
                run.left = (remaining - kernel.unplaced) / waves.width * waves.seconds * run.weight
            for depth, bank in places:
                if depth:
                    flowing[bank] = Cohort(kernel, bank, depth)
        return min(rooms)[1]

    def _settle(self, kernel: Resident, groups: int, depths: Sequence[int]) -> None:
        counts, parts = [bank.count for bank in self._banks], None
        if kernel.waited and (heap := self._heap(kernel, groups)):
            holds = {cohort.bank for cohort in kernel.cohorts}
            parts = piled(groups, counts, depths, heap, [bank in holds for bank in self._banks])
        parts = parts or [
            [(more, each + 1), (count - more, each)]
            for count, (each, more) in zip(counts, deal(groups, counts, depths), strict=True)
        ]
        banks = []
        for bank, own in zip(self._banks, parts, strict=True):
            for units, depth in own:
                if units and depth:
                    part = bank if units == bank.count else bank.split(units)
                    part.take(kernel, depth)
                    banks += [part] * (part is not bank)
            banks.append(bank)
        self._banks = banks

    def _heap(self, kernel: Resident, groups: int) -> int:
        """How many of its groups, which have waited, land on one unit; 0 if they spread."""
        waves = kernel.waves
        # Units drain one by one, and the first takes all that it can while the next is carved.
        if self._drained < waves.least:
            return waves.held
        if kernel.room or waves.step or not waves.heap:
            return 0
        if waves.carves and not all(bank.cohorts for bank in self._banks):
            return waves.held
        usual = heap_depth(groups / waves.units, waves.warps, kernel.behind)
        return max(1, round(waves.heap * usual))

    def pace(self, speeds: Sequence[tuple[float, str]], now: float) -> None:
        """Set each running kernel's speed, given what the shared resources allow it."""
        for (kernel, cohorts), (speed, resource) in zip(self._running.items(), speeds, strict=True):
            kernel.pace(cohorts, speed, resource)
            self._calm = self._calm and kernel.unhindered
        for kernel in self.kernels.values():
            run = kernel.run
            if kernel.cohorts:
                if not kernel.unplaced:
                    kernel.keep_to_solo_time(now)
                # While nobody waits or is slowed, the end of a cohort changes nothing.
                if self._blocked and kernel.waves.layer < kernel.waves.held:
                    times = [cohort.until_layer() / cohort.speed for cohort in kernel.cohorts]
                else:
                    times = [cohort.left / cohort.speed for cohort in kernel.cohorts]
                run.speed, run.left = 1.0, max(0.0, max(times) if self._calm else min(times))
            elif not kernel.room:
                run.speed, kernel.losing, kernel.cause = 0.0, 1.0, kernel.waited
            elif len(self.kernels) == 1 and kernel.unhindered:
                self._lone, run.left = kernel, max(run.left + kernel.tail(), kernel.due - now)
