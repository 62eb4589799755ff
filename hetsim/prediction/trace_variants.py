"""A trace where a workload and its strategies are expected: what `tune` and `whatif` share."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from hetsim.core.errors import InputError
from hetsim.core.runtime import uncollected
from hetsim.core.strategy import Strategy
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.importers.traces.formats import is_trace
from hetsim.prediction.results import Answer
from hetsim.prediction.trace_program import FORMS, forms_for, predict_trace
from hetsim.traces.recording import Recording

OPTIONS = ("recorded_on", "footprint", "host_scale", "kernel_scale")
ADVICE = {
    "recorded": "the program as recorded",
    "unprofiled": "the program as recorded, without the profiler",
    "pageable": "copy from pageable memory",
    "pinned": "copy from pinned memory",
    "streams": "move the copies to other streams, and upload each batch one batch early",
    "zero-copy": "drop the copies: let the kernels work on mapped host memory",
}
WORTH_IT = 0.99
"""A further rewrite is advised only if it cuts the time to this share or less."""


class Form(Strategy, frozen=True):
    """One of the `FORMS` of a recorded program, as a strategy. Its mode may be `recorded`."""

    form: str = "recorded"

    def __post_init__(self) -> None:
        """Only `form_of` makes these."""

    def settings(self) -> str:
        return FORMS[self.form][1]


def form_of(form: str) -> Form:
    mode: Any = FORMS[form][0]
    return Form(mode, "pageable" if form == "pageable" else "pinned", form=form)


class Traced(Workload, frozen=True, kw_only=True):
    """A recording, as a workload without buffers, steps or parameters."""

    recording: Recording


def as_traced(source: Any, options: Mapping[str, Any]) -> Traced | None:
    """None if `source` is no trace. `options` has those of `OPTIONS` that were given."""
    if not is_trace(source):
        return None
    with uncollected():
        recording = Recording(source, **options)
    return Traced(name=recording.trace.name, buffers={}, steps=(), recording=recording)


def refuse(what: str, options: Mapping[str, object]) -> None:
    """Raises `InputError` if any of these options was given."""
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} has no meaning for {what}")


def tuned(
    recording: Recording, target: Target, settings: Mapping[str, Any]
) -> tuple[Answer, list[tuple[str, float]]]:
    """Every form with the best first, and each change on the way to it with the time after it.

    Over a link, zero-copy is the best only if it wins whatever its kernels reread.
    """
    forms = forms_for(**{"mode": None, **settings})
    with uncollected():
        answer = predict_trace(recording, target, forms, however_long=True)
    names = {mode_and_settings: form for form, mode_and_settings in FORMS.items()}
    results = {names[result.mode, result.settings]: result for result in answer.results}
    best = recording.plain if forms[0] in ("recorded", "unprofiled") else forms[0]
    for form in (form for form in forms[1:] if form in results):
        seconds, needed = results[form].seconds, WORTH_IT
        if form == "zero-copy" and target.system.link:
            seconds = results[form].high
        elif form == "zero-copy" and best == "streams":  # it is the simpler of the two
            needed = 1 / WORTH_IT
        if seconds < needed * results[best].seconds:
            best = form
    path = [recording.plain, best]
    if best == "streams" and "pinned" in results:
        pays = results["pinned"].seconds < WORTH_IT * results[recording.plain].seconds
        path[1:1] = ["pinned"] * pays
    ranked = sorted(results, key=lambda form: (form != best, results[form].seconds))
    rows = [structs.replace(results[form], strategy=form_of(form)) for form in ranked]
    changes = [(ADVICE[form], results[form].seconds) for form in dict.fromkeys(path)]
    return structs.replace(answer, results=rows), changes
