"""What a recorded program would do, rewritten or on other hardware."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from hetsim.core.errors import InputError, NotApplicableError, unknown
from hetsim.core.system import System
from hetsim.core.system.target import Target
from hetsim.model.attribution import breakdown, critical_shares
from hetsim.model.capacity import DoesNotFitError
from hetsim.model.costs.commands import HOST_THREAD, STAGING
from hetsim.prediction.results import TRANSFERS, Answer, Result, TraceFacts, judged
from hetsim.prediction.search_space import Settings
from hetsim.traces.notes import flaws_of, notes_of
from hetsim.traces.recording import Recording
from hetsim.traces.to_plan import LONG
from hetsim.traces.warnings import warnings_of

HOST_SPREAD = 0.15
"""The host's own work differs by this much between runs."""
SWEPT = 300e-6
"""Staging a large copy sweeps the host's caches, which may cost its next work up to so long."""
FORMS = {
    "recorded": ("recorded", ""),
    "unprofiled": ("unprofiled", ""),
    "pinned": ("copy", "pinned"),
    "pageable": ("copy", "pageable"),
    "streams": ("streams", "pinned, prefetched"),
    "zero-copy": ("zero-copy", ""),
}
"""Each form of a recorded program, with the mode and the settings that a result gives it."""


def forms_for(mode: str | None, **given: Any) -> list[str]:
    """The forms that these settings ask for. Without any, all but the pageable one."""
    if mode not in (None, "co-run", "cpu", *(modes := dict(FORMS.values()))):
        raise unknown("mode", str(mode), modes)
    unchanged = mode in ("recorded", "unprofiled")
    settings = Settings(mode=None if unchanged else mode, **given)
    memory = settings.host_memory
    if mode in ("co-run", "cpu"):
        raise NotApplicableError(f"{mode}: a trace does not say how its kernels run on a CPU")
    if idle := [name for name in settings.fixed if name not in ("mode", "host_memory")]:
        raise InputError(f"--{idle[0].replace('_', '-')} has no meaning for a trace")
    if memory and (unchanged or (mode, memory) == ("streams", "pageable")):
        raise InputError(f"--host-memory {memory} has no meaning in this mode, for a trace")
    if mode is None:
        return ["recorded", memory or "pinned", "streams", "zero-copy"]
    return [memory or "pinned"] if mode == "copy" else [mode]


def predict_trace(
    recording: Recording, target: Target, forms: Sequence[str], however_long: bool = False
) -> Answer:
    """The program in each of `forms`, and as recorded after them if that is not among them.

    Of several forms, a `LONG` trace gets only the recorded one, unless `however_long`.
    """
    trace, results, skipped, long = recording.trace, [], {}, []
    if len(forms) > 1 and recording.is_long and not however_long:
        forms = ["recorded"]
        long = [f"with over {LONG:,} GPU commands, other modes need --mode"]
    first, *rest = (recording.plain if form == "unprofiled" else form for form in forms)
    unchanged = ["recorded", recording.plain]
    forms = [*unchanged, *rest] if first == "recorded" else [first, *rest, *unchanged[::-1]]
    if recording.is_long and first != "recorded" and not however_long:
        forms = [first, recording.plain]
    for form in dict.fromkeys(forms):
        try:
            results.append(result_of(recording, target, form))
        except NotApplicableError as error:
            if form == forms[0] or isinstance(error, DoesNotFitError):
                raise
            skipped[FORMS[form][0]] = str(error)
    by_label = {result.label: result.seconds for result in results}
    pinned = {"pinned": by_label["copy (pinned)"]} if "copy (pinned)" in by_label else {}
    results = judged(results, pinned | {"recorded": by_label[recording.plain]})
    if recording.replay.unprofiled:
        # The profiler is no way of running a program, so it neither wins nor loses.
        blank: dict[str, Any] = {"gain": None, "gain_over_recorded": None, "verdict": ""}
        results = [structs.replace(r, **blank) if r.mode == "recorded" else r for r in results]
    return Answer(
        system=target.system.name,
        title=target.title,
        workload=trace.name,
        results=results,
        skipped=skipped,
        kernel_times={"gpu": f"recorded on {trace.gpu.name or recording.recorder.system.name}"},
        warnings=warnings_of(recording, target.system),
        notes=[*notes_of(recording, target, forms), *long],
        trace=TraceFacts(
            tool=trace.tool,
            gpu=trace.gpu.name,
            recorded_on=recording.recorder.system.name if recording.recorder.known else None,
            commands=len(trace.activities),
            recorded_seconds=recording.replay.seconds,
            replay_error=recording.error,
            flaws=list(flaws_of(recording)),
            kernel_shares=recording.kernel_shares(),
            unclassified_share=recording.kernel_shares().get("unclassified", 0.0),
            peak_memory=recording.footprint,
        ),
    )


def interval_of(
    recording: Recording, form: str, system: System, seconds: float, shares: Mapping[str, float]
) -> tuple[float, float]:
    """Bounds around `seconds` that cover what the trace hides, and the error of its replay.

    `shares` are the critical path's: the host and its staging differ from one run to the next.
    """
    errors = system.uncertainty
    low, high = seconds / (1 + errors.repeat), seconds * (1 + errors.repeat)
    if not recording.unchanged(recording.plan(form), system):
        fast, slow = recording.bounds(form, system, seconds)
        low, high = min(low, fast), max(high, slow)
    host, staged = shares.get(HOST_THREAD, 0.0), errors.pageable * shares.get(STAGING, 0.0)
    replay = recording.replay
    removed = replay.overhead / replay.seconds if replay.unprofiled and form != "recorded" else 0.0
    doubt = math.hypot(HOST_SPREAD, recording.other_host(system), removed)
    if form in ("pinned", "streams", "zero-copy"):
        low -= min(SWEPT * recording.staged_copies, host * low / 2)
    missed = (1 + abs(recording.error)) * (1 + staged)
    return low * (1 - host * doubt / (1 + doubt)) / missed, high * (1 + host * doubt) * missed


def result_of(recording: Recording, target: Target, form: str) -> Result:
    plan = recording.plan(form)
    timeline = recording.simulate(plan, target.system)
    shares, slow = critical_shares(timeline), target.slow_memory
    low, high = interval_of(recording, form, target.system, timeline.seconds, shares)
    return Result(
        mode=FORMS[form][0],
        settings=FORMS[form][1],
        seconds=timeline.seconds,
        low=low,
        high=high,
        kernel_seconds=timeline.busy("kernel"),
        transfer_seconds=timeline.busy(*TRANSFERS),
        bottleneck=next(iter(shares), ""),
        critical_path=shares,
        breakdown=breakdown(timeline),
        seconds_at_host_bandwidth=recording.simulate(plan, slow).seconds if slow else None,
        timeline=timeline,
    )
