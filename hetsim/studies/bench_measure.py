"""`bench --measure`: the same figures from real runs, with joules where a meter can be read."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

from msgspec import structs

from hetsim.calibrate.meters import open_meters
from hetsim.calibrate.power import Gauge
from hetsim.calibrate.stopping import Rule, exactly, uncertainty
from hetsim.core import figures
from hetsim.core.errors import InputError, NotApplicableError, located
from hetsim.core.progress import Progress
from hetsim.core.strategy import Strategy
from hetsim.core.system import Price
from hetsim.core.system_file import SystemLike
from hetsim.core.workload import DeviceKind, Workload
from hetsim.studies.bench_results import Score, Scores, Way, dollars_of, score_of
from hetsim.studies.bench_search import roles, with_shares
from hetsim.studies.measuring import Lab, Trial, time_together
from hetsim.studies.results import TRANSFERS
from hetsim.studies.search import MEASURED, Search
from hetsim.studies.settings import Settings
from hetsim.studies.timings import store

RULE = Rule(least=7, most=21, steady=0.02, seconds=5.0)


def measured(
    workloads: Sequence[Workload],
    system: SystemLike | None,
    changes: Mapping[str, object],
    devices: Sequence[str],
    halves: bool,
    rounds: int | None,
    progress: Progress,
) -> Scores:
    """Raises `DeviceError` if an output is wrong. Solo times are kept, as `run` keeps them."""
    rule = RULE if rounds is None else exactly(rounds)
    lab = Lab(system, devices, halves)
    price, gpu = _price(lab, changes), lab.machine.devices.get("gpu")
    dollars, price_notes = dollars_of(price, has_card=bool(gpu and not gpu.unified))
    meters, lacking = open_meters(lab.machine)
    scores, unusable = [], {}
    for done, workload in enumerate(workloads):
        progress(f"running {workload.name}", done / len(workloads))
        try:
            gauge = Gauge(meters) if meters else None
            scores.append(_score(Trial(lab, workload), rule, gauge, dollars))
        except NotApplicableError as error:
            unusable[workload.name] = str(error)
    return Scores(
        system=lab.system.name if lab.system else "this machine",
        title=f"this machine, {lab.name}",
        dollars=dollars,
        price_date=price.date if dollars else None,
        scores=scores,
        unusable=unusable,
        notes=[
            *(lab.system.notes if lab.system else ()),
            "medians of shuffled rounds; every strategy's output was checked",
            *price_notes,
            *(f"the {kind.upper()}'s joules are unknown: {why}" for kind, why in lacking.items()),
        ],
    )


def _price(lab: Lab, changes: Mapping[str, object]) -> Price:
    """The calibration's prices, if any, with those that the user sets."""
    price = (lab.system and lab.system.price) or Price("undated")
    for key, text in changes.items():
        with located(f"--set: {key}"):
            part = key.removeprefix("price.")
            if part == key or figures.expand(key) != [key]:
                raise InputError("a real run can be given prices, but no other hardware")
            value = (
                figures.parse_figure(key, str(text), "assumed", getattr(price, part))[0]
                if key in figures.kinds()
                else str(text)
            )
        price = figures.replaced(price, {part: value})
    return price


def _score(trial: Trial, rule: Rule, gauge: Gauge | None, dollars: float | None) -> Score:
    @cache
    def pilot(strategy: Strategy) -> float:
        return min(trial.job(strategy).run() for _ in range(3))

    for device in trial.lab.machine.devices:
        with suppress(NotApplicableError):
            trial.add_solo(device)
    search = Search(Settings(), pilot, effort=MEASURED)
    skipped = search.skipped
    for strategy in with_shares(search):
        trial.add(strategy)
    trial.checked()
    time_together([trial], rule)
    store(trial.profile())
    times = {strategy: statistics.median(taken) for strategy, taken in trial.times.items()}
    copy, share = Strategy("copy"), None
    if copy in times:
        share = min(1.0, trial.trace(copy).busy(*TRANSFERS) / times[copy])
    joules: dict[Strategy, dict[DeviceKind, float]] = {}
    if gauge:
        rest, chosen = gauge.rest(), roles(times)
        for strategy in {chosen[role] for role in ("copy", "fastest") if role in chosen}:
            joules[strategy] = gauge.window(trial.job(strategy).run).joules_a_run(rest)

    def describe(strategy: Strategy) -> Way:
        seconds, spread = times[strategy], 1 + uncertainty(trial.times[strategy])
        way = Way(strategy=strategy, seconds=seconds, low=seconds / spread, high=seconds * spread)
        # A run that is short beside the restoring of its inputs can vanish in the meter's noise.
        spent = {kind: found for kind, found in joules.get(strategy, {}).items() if found > 0}
        whole = sum(spent.values()) if spent.keys() >= {"cpu", *trial.lab.machine.devices} else None
        return structs.replace(
            way, gpu_joules=spent.get("gpu"), cpu_joules=spent.get("cpu"), joules=whole
        )

    return score_of(trial.workload, times, describe, share, dollars, skipped)
