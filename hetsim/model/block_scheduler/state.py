"""A kernel among others, its groups that are on units that are alike, and those units."""

import math
from collections.abc import Sequence
from typing import Protocol

from hetsim.model.block_scheduler.pipelines import CACHE, ISSUE
from hetsim.model.block_scheduler.sm_contention import STARVED
from hetsim.model.block_scheduler.waves import EMPTY, LOCAL, Shares, Waves, room

NOTICED = 0.02
"""A kernel is said to be limited by what cost it this share of a wave, or more."""


class Progress(Protocol):
    """The event loop counts `left` down at `speed`, and starts and names what limits a run."""

    left: float
    speed: float
    start: float
    weight: float
    limit: str


class Resident:
    """`unplaced` groups are in no cohort. If it flows through `room` places, they come last.

    It has `waited` for a limit, `behind` kernels whose pace the memory set for this share. It is
    `losing` a share of its time to a `cause`, and `unhindered` if nothing slows its running groups.
    Alone it would end at the time `due`.
    """

    __slots__ = (
        "behind", "cause", "cohorts", "due", "losing", "lost", "room", "run", "unhindered",
        "unplaced", "waited", "waves",
    )  # fmt: skip

    def __init__(self, run: Progress, waves: Waves, now: float) -> None:
        self.run, self.waves, self.unplaced, self.room = run, waves, waves.groups, 0
        self.cohorts: list[Cohort] = []
        self.waited, self.cause, self.losing, self.unhindered = "", "", 0.0, True
        self.behind, self.due = 0.0, now + run.left
        self.lost: dict[str, float] = {}

    def advance(self, elapsed: float) -> None:
        """Move its cohorts on, and lay the time that it has just lost to its cause."""
        for cohort in self.cohorts:
            cohort.left -= elapsed * cohort.speed
        if self.cause:
            self.lost[self.cause] = self.lost.get(self.cause, 0.0) + elapsed * self.losing

    def pace(self, cohorts: Sequence[tuple["Cohort", float, str]], most: float, short: str) -> None:
        """Give each cohort its speed on its units, times the `most` that a `short` resource has."""
        waves, flow, worst, blamed, self.unhindered = self.waves, 0.0, 1e-9, "", most == 1
        for cohort, own, pipeline in cohorts:
            speed = cohort.speed = own * most if own * most > STARVED else STARVED
            if own != 1:
                self.unhindered = False
            losing, cause = 1 - speed, pipeline if own < most else short
            quick = waves.seconds / cohort.tenure.seconds
            if self.room:
                share = cohort.depth * cohort.bank.count / waves.width * quick
                flow, losing = flow + share * speed, losing * share
            elif 1 - quick > losing:  # it has more groups on these units than it would alone
                losing, cause = 1 - quick, self.waited or ISSUE
            if losing > worst:
                worst, blamed = losing, cause
        if self.unplaced and 1 - flow > 2 * worst:
            worst, blamed = 1 - flow, self.waited
        self.run.speed, self.losing, self.cause = flow, worst, blamed

    def keep_to_solo_time(self, now: float) -> None:
        """Slow its last groups if they would end sooner than the kernel does on an idle device."""
        needs = max([cohort.left / cohort.speed for cohort in self.cohorts])
        if 0 < needs < (self.due - now) * (1 - 1e-9):
            for cohort in self.cohorts:
                cohort.speed *= needs / (self.due - now)

    def delayed(self) -> bool:
        return sum(self.lost.values()) > NOTICED * self.waves.seconds * self.run.weight

    def loading(
        self, cohort: "Cohort", speed: float, cause: str, queue: float
    ) -> tuple["Cohort", float, str]:
        """Its speed and limit when each load waits in the longest `queue` of any kernel."""
        stalls = self.waves.stalls
        if delay := stalls.rounds * (queue - stalls.queue) / cohort.tenure.seconds:
            cause = cause if 1 / speed - 1 > delay else CACHE
            speed = 1 / (1 / speed + delay)
        # A kernel that has lost no time has in its solo time what fewer groups gain.
        if stalls.slack and not self.waves.step and (self.unplaced or self.delayed()):
            speed *= self._haste(cohort)
        return cohort, speed, cause

    def _haste(self, cohort: "Cohort") -> float:
        """How many times as fast its groups run while fewer of them queue for the memory."""
        waves, own = self.waves, cohort.tenure
        running = self.room + sum([each.depth * each.bank.count for each in self.cohorts])
        on_path = cohort.depth * waves.units * waves.shared.get(CACHE, 0.0)
        usual = waves.width if self.unplaced else waves.last
        each = waves.tenure(math.ceil(usual / waves.units)).seconds / usual
        least = max(on_path, running * each) / own.seconds
        return 1 / min(1.0, max(least, own.most, 1 - own.stalls.slack / waves.seconds))

    def tail(self) -> float:
        """The time of its unplaced groups, which are a wave at most, on an empty device."""
        depth = math.ceil(self.unplaced / self.waves.units)
        return self.waves.tenure(depth).seconds * self.run.weight

    def remaining(self) -> tuple[float, int]:
        """Of the groups in no cohort: their worth of work, and how many have not ended."""
        if not self.room:
            return self.unplaced, self.unplaced
        flowing = max(0.0, self.run.left / self.run.weight * self.waves.width / self.waves.seconds)
        waves = math.ceil(flowing / self.room - 1e-6)
        return self.unplaced + flowing, self.unplaced + waves * self.room


class Cohort:
    """`depth` groups on each unit of a `bank`, with so many seconds `left` at full speed.

    Of those, `holding` still take room.
    """

    __slots__ = ("bank", "depth", "holding", "kernel", "left", "speed", "tenure")

    def __init__(self, kernel: Resident, bank: "Bank", depth: int) -> None:
        self.kernel, self.bank, self.depth, self.speed = kernel, bank, depth, 0.0
        self.tenure = kernel.waves.tenure(depth)
        self.left, self.holding = self.tenure.seconds * kernel.run.weight, depth

    def until_layer(self) -> float:
        """The seconds at full speed until its oldest groups end."""
        later = max(0, self.holding - self.kernel.waves.layer)
        return self.left - later / self.depth * self.tenure.seconds * self.kernel.run.weight

    def shed(self) -> None:
        """Free the room of the layers that have ended, but for the last."""
        waves = self.kernel.waves
        while self.holding > waves.layer and self.until_layer() < 1e-9 * self.left:
            self.holding -= waves.layer
            self.bank.free = _less(self.bank.free, waves.shares, -waves.layer)


class Bank:
    """`count` units that are alike: what is `free` on each, and their cohorts, the oldest first.

    Until they are idle again, they have the local memory that was `carved` for the first, and the
    `lines` of first cache that it left. The cohorts' `speeds` beside each other are kept until one
    comes or goes.
    """

    __slots__ = ("carved", "cohorts", "count", "free", "lines", "speeds")

    def __init__(self, count: int) -> None:
        self.count, self.free, self.carved, self.lines = count, EMPTY, 1.0, math.inf
        self.cohorts: list[Cohort] = []
        self.speeds: Sequence[tuple[float, str]] = ()

    def room(self, waves: Waves) -> tuple[int, str]:
        if not self.cohorts:
            return waves.held, waves.limit
        return (0, LOCAL) if self.carved < waves.least else room(self.free, waves.shares)

    def split(self, count: int) -> "Bank":
        """Take so many of its units into a bank of their own."""
        part = Bank(count)
        self.count, part.free, part.carved = self.count - count, self.free, self.carved
        part.lines = self.lines
        for cohort in self.cohorts:
            part.cohorts.append(twin := Cohort(cohort.kernel, part, cohort.depth))
            twin.left, twin.holding = cohort.left, cohort.holding
            cohort.kernel.cohorts.append(twin)
        return part

    def take(self, kernel: Resident, depth: int) -> None:
        if not self.cohorts:
            self.carved, self.lines = kernel.waves.carved, kernel.waves.lines
            self.free = 1.0, 1.0, self.carved, 1.0
        self.free, self.speeds = _less(self.free, kernel.waves.shares, depth), ()
        self.cohorts.append(cohort := Cohort(kernel, self, depth))
        kernel.cohorts.append(cohort)

    def release(self, cohort: Cohort) -> None:
        self.cohorts.remove(cohort)
        cohort.kernel.cohorts.remove(cohort)
        self.free, self.speeds = _less(self.free, cohort.kernel.waves.shares, -cohort.holding), ()


def _less(free: Shares, group: Shares, count: int) -> Shares:
    (a, b, c, d), (w, x, y, z) = free, group
    return a - count * w, b - count * x, c - count * y, d - count * z
