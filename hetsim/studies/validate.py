"""How far predictions are from real runs on this machine."""

import datetime
import random
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from msgspec import structs

from hetsim.core.errors import InputError
from hetsim.core.files import read_record, write_record
from hetsim.core.progress import Progress, salvage, silent
from hetsim.core.system_file import SystemLike, load_system, parse_system, system_text, user_folder
from hetsim.core.workload import Workload
from hetsim.core.workload_file import WorkloadLike, load_workload, suite
from hetsim.studies.settings import Settings
from hetsim.studies.validation.cases import draw_sizes
from hetsim.studies.validation.record import Record
from hetsim.studies.validation.scoring import Validation, score

QUICK_WORKLOADS = ("pipeline", "matmul", "stencil", "reduction")
QUICK_SIZES, QUICK_ROUNDS = 8, 7
SIZES, ROUNDS = 90, 21
MAX_SIZES, MAX_ROUNDS = 10_000, 1_000


def validate(
    *workloads: WorkloadLike,
    quick: bool = False,
    seed: int | None = None,
    sizes: int | None = None,
    rounds: int | None = None,
    modes: Sequence[str] = (),
    system: SystemLike | None = None,
    device: Sequence[str] = (),
    halves: bool = False,
    output: str | Path | None = None,
    record: str | Path | None = None,
    progress: Progress = silent,
) -> Validation:
    """Draw `sizes` instances of the workloads, run each in the `modes`, and score them.

    The default is the whole suite, every mode and a fresh seed. The measurements are saved to
    `output`, or in the user's folder, every few rounds. A saved `record` is scored without any
    device: against the calibration that it holds, or against another `system` of that machine.
    """
    if record is not None:
        return score(_against(read_record(Path(record), Record), system))

    sizes = (QUICK_SIZES if quick else SIZES) if sizes is None else sizes
    rounds = (QUICK_ROUNDS if quick else ROUNDS) if rounds is None else rounds
    if not (1 <= sizes <= MAX_SIZES and 2 <= rounds <= MAX_ROUNDS):
        raise InputError(
            f"sizes must be from 1 to {MAX_SIZES:,}, and rounds from 2 to {MAX_ROUNDS:,}"
        )
    seed = random.SystemRandom().randrange(1_000_000) if seed is None else seed
    if seed < 0:
        raise InputError("the seed must be zero or more")
    for mode in modes:
        Settings(mode=mode)
    named = {
        given.name if isinstance(given, Workload) else str(given): load_workload(given)
        for given in workloads or (QUICK_WORKLOADS if quick else suite())
    }
    # Imported here, so that scoring a record loads no OpenCL library.
    from hetsim.studies.measuring import Lab
    from hetsim.studies.validation.batches import Batches

    lab = Lab(system, device, halves)
    if lab.system is None:
        raise InputError(
            f"this machine has no calibration; run hetsim calibrate{' --halves' * halves}"
        )
    today = datetime.date.today().isoformat()
    file = Path(output) if output else user_folder() / "validation" / f"{today}-{seed}.json.gz"
    kept = Record(
        version=metadata.version("hetsim"),
        date=today,
        seed=seed,
        system=system_text(lab.system),
        instances=(),
    )
    names = list(named)
    drawn = draw_sizes(list(named.values()), lab.system, max(sizes, len(names)), seed)
    batches = Batches(lab, lab.system, rounds, seed, modes)
    progress("measuring cases", 0)
    with salvage() as saved:
        for so_far in batches.measure(
            (names[i % len(names)], each) for i, each in enumerate(drawn)
        ):
            kept = structs.replace(kept, instances=so_far, skipped=tuple(batches.skipped))
            write_record(file, kept)
            saved(f"the cases so far can be scored: hetsim validate --from {file}")
            timed = sum(len(instance.cases[0].times) for instance in so_far)
            progress("measuring cases", timed / (sizes * rounds))
    scored = score(kept, named)
    return structs.replace(scored, notes=[*scored.notes, f"the measurements are in {file}"])


def _against(record: Record, system: SystemLike | None) -> Record:
    if system is None:
        return record
    given, machine = load_system(system), parse_system(record.system).machine
    if given.machine != machine:
        raise InputError(f"the record was measured on {machine}, and {given.name} is not that")
    return structs.replace(record, system=system_text(given))
