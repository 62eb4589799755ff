"""One workload on one system, in any strategy."""

from hetsim.core.plan import Launch, Plan, Timings
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.timeline import Timeline
from hetsim.core.workload import Workload
from hetsim.model.attribution import critical_shares
from hetsim.model.capacity import require_fit
from hetsim.model.simulator.streams import simulate
from hetsim.model.uncertainty import interval
from hetsim.prediction.results import TRANSFERS, Result
from hetsim.prediction.search import Search, choose_strategies
from hetsim.prediction.search_space import Settings
from hetsim.strategies.planner import build_plan


class Predictor:
    """Remembers each strategy's plan and timeline. An unusable one raises `NotApplicableError`."""

    def __init__(self, workload: Workload, system: System, timings: Timings) -> None:
        self.workload, self.system, self.timings = workload, system, timings
        self.commands_simulated = 0
        self._simulated: dict[Strategy, tuple[Plan, Timeline]] = {}

    def simulated(self, strategy: Strategy) -> tuple[Plan, Timeline]:
        if strategy not in self._simulated:
            for device in strategy.devices:
                self.system.processor(device)
            plan = build_plan(self.workload, strategy, self.timings)
            require_fit(plan, self.system)
            self._simulated[strategy] = plan, simulate(plan, self.system)
            self.commands_simulated += len(self._simulated[strategy][1].spans)
        return self._simulated[strategy]

    def seconds(self, strategy: Strategy) -> float:
        return self.simulated(strategy)[1].seconds

    def search(self, settings: Settings) -> Search:
        return Search(settings, self.seconds, self.system.copies_in_one_queue)

    def strategies(self, settings: Settings) -> tuple[list[Strategy], dict[str, str]]:
        """The best strategy in each mode, and why any mode cannot be used."""
        return choose_strategies(settings, self.seconds, self.system.copies_in_one_queue)

    def result(self, strategy: Strategy) -> Result:
        plan, timeline = self.simulated(strategy)
        return result_of(plan, timeline, self.system, strategy.mode, strategy)

    def kernel_times(self, strategies: list[Strategy]) -> dict[str, str]:
        """Where the kernels' times come from, by device."""
        sources: dict[str, dict[str, None]] = {}
        for strategy in strategies:
            for command, _ in self.simulated(strategy)[0].commands():
                if isinstance(command, Launch):
                    sources.setdefault(command.device, {})[self._source(command)] = None
        return {device: "; ".join(found) for device, found in sources.items()}

    def _source(self, launch: Launch) -> str:
        timing = launch.timing
        if timing is None and launch.work.counts:
            return (
                f"from source{' counted at another size' * launch.work.counts.resized}, never timed"
            )
        if timing is None:
            stated = "flops and bytes" if launch.work.flops else "bytes alone"
            return f"roofline from {stated}, never timed"
        same = timing.processor.name == self.system.processor(launch.device).name
        return (
            timing.source
            + ("" if same else f" on {timing.processor.name}")
            + " at another size" * timing.resized
        )


def result_of(
    plan: Plan, timeline: Timeline, system: System, mode: str, strategy: Strategy | None = None
) -> Result:
    """A simulated plan with its interval and its bottleneck."""
    low, high = interval(plan, system, timeline.seconds)
    shares = critical_shares(timeline)
    return Result(
        mode=mode,
        seconds=timeline.seconds,
        low=low,
        high=high,
        kernel_seconds=timeline.busy("kernel"),
        transfer_seconds=timeline.busy(*TRANSFERS),
        bottleneck=next(iter(shares), ""),
        settings=strategy.settings() if strategy else "",
        strategy=strategy,
        critical_path=shares,
        timeline=timeline,
    )
