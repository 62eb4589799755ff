"""Whether kernels that share a GPU overlap, and what that costs each of them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

from msgspec import structs

from hetsim.core.errors import InputError, located
from hetsim.core.expressions import Expression
from hetsim.core.files import read_record, write_file
from hetsim.core.outputs import CLASSIFIERS, PAIRS, writes
from hetsim.core.progress import Progress, silent
from hetsim.core.runtime import uncollected
from hetsim.core.system import System
from hetsim.core.system.files import SystemLike, shipped_folder
from hetsim.core.system.target import Target, choose_target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike
from hetsim.importers.tables.launch_configs import (
    Observed,
    Request,
    is_table,
    pairs_text,
    read_pairs,
)
from hetsim.model.block_scheduler.occupancy import USUAL_REGISTERS
from hetsim.studies.interfere import evaluate as evaluation
from hetsim.studies.interfere import predict
from hetsim.studies.interfere.entries import read_entries, tenants_of
from hetsim.studies.interfere.results import Interference, Outcome, PairScores
from hetsim.studies.interfere.together import Roster

ONE_CONTEXT = (
    "the kernels are in one context, or under MPS, with their data on the GPU; "
    "those of separate processes take turns (--separate)"
)
SEPARATE = "separate processes take turns in slices of time; the cost of switching is left out"


@writes(lambda given: CLASSIFIERS if given.get("evaluate") else PAIRS)
def interfere(
    *inputs: WorkloadLike,
    system: SystemLike | None = None,
    arch: str | None = None,
    gpu: SystemLike | None = None,
    set: Mapping[str, object] | None = None,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    separate: bool = False,
    model: str | Path | None = None,
    measure: bool = False,
    device: Sequence[str] = (),
    halves: bool = False,
    rounds: int | None = None,
    evaluate: bool = False,
    seed: int = 0,
    output: str | Path | None = None,
    progress: Progress = silent,
) -> Interference | PairScores:
    """Workloads, or tables of resource requests, together on one GPU.

    They are in `separate` processes or not, and a saved `model` may classify their pairs too.
    `measure` runs them on this machine, and writes the pairs to `output` as a table. `evaluate`
    scores classifiers on such tables, or on what it measures, and saves a model to `output`.
    """
    if not measure:
        _refuse("without --measure", device=device, halves=halves, rounds=rounds is not None)
    if measure or evaluate:
        _refuse("with --measure or --evaluate", separate=separate, model=model)
    else:
        _refuse("without --measure or --evaluate", output=output)
    if not 0 <= seed < 1 << 32:
        raise InputError("the seed must be from 0 to 4,294,967,295")
    file = Path(output) if output else None
    if evaluate and not measure:
        _refuse("for a table of pairs", param=params, size=size)
        return _evaluated(inputs, choose_target(system, arch, gpu, set), seed, file, progress)
    entries, notes = read_entries(inputs, params or {}, size)
    if not measure:
        target = choose_target(system, arch, gpu, set)
        with uncollected():
            roster = Roster(tenants_of(entries, target))
            answer = _predicted(roster, target, separate, notes, progress)
        if model:
            _refuse("with --model", separate=separate)
            return _classified(answer, roster, Path(model))
        return answer
    _refuse("with --measure", arch=arch, gpu=gpu, set=set)
    # Imported here, so that predicting loads no OpenCL library.
    from hetsim.studies.interfere import real

    if evaluate and len(entries) * (len(entries) - 1) < evaluation.LEAST_PAIRS:
        raise InputError("--evaluate needs the pairs of four or more workloads")
    answer, pairs, harness = real.measure(entries, system, device, halves, rounds, progress)
    if evaluate:
        target = choose_target(harness.system if harness.system and harness.system.gpu else None)
        return _scored(pairs, "the pairs just measured", [], target, seed, file, progress)
    if file:
        write_file(file, pairs_text(pairs))
    return answer


def _refuse(case: str, **options: Any) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} has no meaning {case}")


def _predicted(
    roster: Roster, target: Target, separate: bool, notes: Sequence[str], progress: Progress
) -> Interference:
    given = tuple(range(len(roster.tenants)))
    many = len(given) > 2 and not separate
    if many:
        predict.require_matrix([len(tenant.launches) for tenant in roster.tenants])
    results = [predict.predicted(roster, given, separate)]
    results += [] if separate else [predict.predicted(roster, predict.other_order(roster))]
    cells = predict.simulated_cells(roster, progress) if many else {}
    return Interference(
        system=target.system.name,
        title=target.title,
        kernels=[predict.alone_of(roster, index) for index in given],
        results=results,
        better_order=predict.better_order(results),
        pairs=[predict.predicted(roster, order) for order in predict.recommended(cells)],
        matrix=predict.matrix_of(cells, len(given)) if many else None,
        warnings=[note for tenant in roster.tenants for note in tenant.notes],
        notes=[
            SEPARATE if separate else ONE_CONTEXT,
            *_assumptions(roster, target.system),
            *notes,
            *target.system.notes,
        ],
    )


def _assumptions(roster: Roster, system: System) -> Iterator[str]:
    tenants, unit = roster.tenants, system.processor("gpu").groups
    doubts = {
        "{}: no time is known, so each wave of work-groups is taken to be equally long": [
            t.name for t in tenants if not t.source
        ],
        "{}: the use of a unit is presumed from the launch's shape, not counted from source": [
            t.name for t in tenants if not t.counted
        ],
        f"{{}}: {USUAL_REGISTERS} registers a work-item are assumed": [
            t.name for t in tenants if "assumed" in t.registers_from
        ],
    }
    for text, names in doubts.items():
        if names:
            yield text.format(
                ", ".join(names[:3]) + f" and {len(names) - 3} more" * bool(names[3:])
            )
    limits = {"registers": unit.registers, "local memory": unit.local_memory, "slots": unit.slots}
    if lacking := [name for name, limit in limits.items() if not limit]:
        yield f"{system.name} does not state a unit's {' or '.join(lacking)}, so none runs out"


def _classified(answer: Interference, roster: Roster, file: Path) -> Interference:
    """The answer with what a saved model says of each pair."""
    model, tenants = read_record(file, evaluation.Model), roster.tenants
    requests = {
        t.name: Request(t.name, t.main.work, alone if t.source else None)
        for t, alone in zip(tenants, roster.alone, strict=True)
    }
    orders = list(permutations(requests, 2))
    with located(file):
        said = model.classify([(requests[a], requests[b]) for a, b in orders], tenants[0].system)
    by_pair = {q: dict(zip(orders, answers, strict=True)) for q, answers in said.items()}

    def marked(outcome: Outcome) -> Outcome:
        pair = outcome.kernels[0], outcome.kernels[1]
        own = {} if outcome.kernels[2:] else {q: each[pair] for q, each in by_pair.items()}
        return structs.replace(outcome, classified=own)

    grids = {
        q: [[own.get((a, b)) for b in requests] for a in requests] for q, own in by_pair.items()
    }
    return structs.replace(
        answer,
        results=[*map(marked, answer.results)],
        pairs=[*map(marked, answer.pairs)],
        matrix=answer.matrix and structs.replace(answer.matrix, classified=grids),
    )


def _evaluated(
    inputs: Sequence[WorkloadLike],
    target: Target,
    seed: int,
    output: Path | None,
    progress: Progress,
) -> PairScores:
    files = [Path(each) for each in inputs if not isinstance(each, Workload) and is_table(each)]
    shipped = shipped_folder() / f"{target.base.name}.pairs.csv"
    if len(files) < len(inputs) or not (files or shipped.is_file()):
        raise InputError(
            "--evaluate takes tables of pairs, such as `--measure -o pairs.csv` writes, "
            "or workloads with --measure"
        )
    read = [read_pairs(file) for file in files or [shipped]]
    pairs, notes = [p for own, _ in read for p in own], [n for _, own in read for n in own]
    table = ", ".join(file.name for file in files or [shipped])
    return _scored(pairs, table, notes, target, seed, output, progress)


def _scored(
    pairs: Sequence[Observed],
    table: str,
    notes: Sequence[str],
    target: Target,
    seed: int,
    output: Path | None,
    progress: Progress,
) -> PairScores:
    with located(table):
        found = evaluation.evaluate(pairs, target.system, seed, output, progress)
    simulated = f"the simulator takes the pairs to have run on {target.system.name} (--system)"
    return structs.replace(
        found, title=target.title, table=table, notes=[simulated, *found.notes, *notes]
    )
