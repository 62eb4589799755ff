"""The table of a validation."""

from hetsim.core.timeline import Timeline
from hetsim.core.units import format_time
from hetsim.report.predict import parameters
from hetsim.report.tables import Table, percent
from hetsim.studies.validate import baselines
from hetsim.studies.validate.scoring import Validation

WORST_LISTED = 3
BASELINES = {
    baselines.SUM: "every copy and kernel in series",
    baselines.SLOWER_SIDE: "the time of the slower processor in a co-run",
    baselines.STREAM_FORMULA: "the stream formula of van Werkhoven et al. (2014)",
}


def validation_table(validation: Validation) -> Table:
    names = list(dict.fromkeys(name for score in validation.scores for name in score.baselines))
    numbers = ["cases", "mean error", "95th pct.", "repeat noise", *names]
    numbers += ["inside 90% interval", "interval width"]
    rows = [
        [
            score.group,
            str(score.cases),
            *map(percent, (score.error, score.p95, score.noise)),
            *(percent(score.baselines.get(name)) for name in names),
            *(percent(share, 0) for share in (score.coverage, score.width)),
        ]
        for score in validation.scores
    ]
    below = [
        "Each mode's row counts only cases of 1 ms or more. 'GPU alone' is pinned copy, pinned "
        "streams and zero-copy.",
        *(
            f"'{name}' is the mean error of a baseline: {BASELINES[name]}."
            for name in names
            if name in BASELINES
        ),
    ]
    if validation.contests:
        below.append(
            f"The fastest mode was picked in {validation.picked} of the {validation.contests} "
            "sizes at which one led by 5% or more."
        )
    for case in sorted(validation.cases, key=lambda case: -abs(case.error))[:WORST_LISTED]:
        below.append(
            f"Worst: predicted {abs(case.error):.0%} {'above' if case.error > 0 else 'below'} the "
            f"measured {format_time(case.measured)}: {case.workload} "
            f"({parameters(case.params)}), {case.mode} {case.settings}".rstrip()
        )
    return Table(
        above=[
            f"System: {validation.system}; kernel times profiled; seed {validation.seed}; "
            f"medians of {validation.rounds} rounds"
        ],
        columns=["mode", *numbers],
        rows=rows,
        right=numbers,
        below=[
            *below,
            *(f"Left out: {line}." for line in validation.skipped),
            *(f"Note: {note}." for note in validation.notes if note not in validation.skipped),
        ],
    )


def validation_answer(validation: Validation) -> list[str]:
    """The result in a few sentences."""
    return [
        f"In {score.cases:,} cases{score.group.removeprefix('all')}, predictions are "
        f"{percent(score.error)} off on average and {percent(score.p95)} at the 95th percentile; "
        f"repeats differ by {percent(score.noise)}, and {percent(score.coverage, 0)} of the runs "
        "lie in their 90% intervals."
        for score in validation.scores
        if score.group.startswith("all ")
    ] or ["No case was measured."]


def worst_timelines(validation: Validation) -> dict[str, Timeline]:
    """The predicted and the measured timeline of each case that has both, worst first."""
    return {
        f"{case.workload}, {case.group} {case.settings} ({case.error:+.0%}): {how}": timeline
        for case in sorted(validation.cases, key=lambda case: -abs(case.error))
        for how, timeline in zip(("predicted", "measured"), case.timelines, strict=False)
    }
