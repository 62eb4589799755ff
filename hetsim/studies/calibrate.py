"""Measuring this machine into a system file."""

import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from hetsim.calibrate.fit.power import fit_power
from hetsim.calibrate.fit.stages import fit
from hetsim.calibrate.hand_added import with_hand_added
from hetsim.calibrate.samples import TOLD, Samples, Series
from hetsim.core.errors import HetsimError, InputError, NewerFormatError, located, unknown
from hetsim.core.files import read_record, read_toml, write_file, write_record
from hetsim.core.outputs import CALIBRATION, SAMPLES, check_output, writes
from hetsim.core.progress import Progress, salvage, silent
from hetsim.core.store import exclusively, user_folder
from hetsim.core.system import System
from hetsim.core.system.files import LOCAL, read_system, write_system
from hetsim.opencl.discovery import TRIAL_SECONDS, require_pyopencl

SPACE_NEEDED = 1 << 18
"""Bytes enough for a calibration's samples and system, and for a copy of the last ones."""
ARCHITECTURES = ("integrated", "discrete")
BUSY = "another calibration is running, and two would disturb each other's times; wait for it"


class Calibration(Struct, frozen=True):
    """The result of calibrating a machine."""

    system: System  # the fitted system
    file: Path  # the system file that holds it
    samples_file: Path  # the raw samples, which `calibrate(samples=...)` fits again
    problems: tuple[str, ...] = ()  # the probes that failed, and why
    findings: tuple[str, ...] = ()  # what was learnt about the drivers, in sentences


@writes(CALIBRATION)
def calibrate(
    *,
    quick: bool = False,
    device: Sequence[str] = (),
    halves: bool = False,
    output: str | Path | None = None,
    samples: str | Path | None = None,
    arch: str | None = None,
    progress: Progress = silent,
) -> Calibration:
    """Measure this machine and fit a system to it. With `samples`, fit stored samples instead.

    By default the result becomes the system `local`. An earlier calibration is replaced only once
    the new one is complete, and is then kept as `previous`. If measuring is interrupted, the
    samples so far are left beside the output, in a file with `partial` in its name. Prices, power,
    matrix rates and compute-unit limits that were added to the file by hand are kept if the
    processors are the same.

    `arch`, "integrated" or "discrete", overrides what hetsim finds the GPU to be. Raises
    `HetsimError` if this user has another calibration running.
    """
    file = Path(output) if output else user_folder() / f"{'halves' if halves else LOCAL}.toml"
    if file.suffix != ".toml":
        raise InputError(f"{file}: a system file's name must end in .toml")
    if arch not in (None, *ARCHITECTURES):
        raise unknown("architecture", str(arch), ARCHITECTURES)
    _refuse_newer(file)
    if output and not samples:
        check_output(_samples_of(file), SAMPLES)
    lock = exclusively(user_folder() / "calibrating.lock", BUSY)
    with nullcontext() if samples and output else lock, salvage() as saved:
        if samples:
            source, measured = Path(samples), read_record(Path(samples), Samples)
            measured = _with_arch(measured, arch) if arch else measured
        else:
            draft = _Draft(file, ["-o", str(file)] if output else [], saved)
            measured = _measure(draft.keep, quick, device, halves, arch, progress)
            source = draft.path
        progress("fitting", 0)
        system = with_hand_added(_fitted(measured, file.stem, source), file)
        if not output and file.exists():
            _keep_as_previous(file)
        write_system(file, system)
        if not (samples and output):
            write_record(_samples_of(file), measured)
            if not samples:
                source.unlink()
            source = _samples_of(file)
    return Calibration(
        read_system(file), file, source, _problems(measured), _findings(measured, system)
    )


def _with_arch(samples: Samples, arch: str) -> Samples:
    if "gpu" not in samples.devices:
        raise InputError(f"--arch {arch} describes a GPU, and these samples are of a CPU alone")
    gpu = structs.replace(samples.devices["gpu"], unified=arch == "integrated")
    return structs.replace(samples, devices={**samples.devices, "gpu": gpu}, arch_reason=TOLD)


def _problems(samples: Samples) -> tuple[str, ...]:
    """Each reason for which probes failed, with the first of those probes."""
    failed: dict[str, list[Series]] = {}
    for series in samples.series:
        if series.problem:
            failed.setdefault(series.problem, []).append(series)
    problems = []
    if samples.lost_cpu:
        problems.append(f"on the CPU, which is left out of the system: {samples.lost_cpu}")
    for problem, (first, *others) in failed.items():
        more = f" (and {len(others)} more)" if others else ""
        problems.append(f"{first.recipe}{more}: {problem}")
    return tuple(problems)


def _findings(samples: Samples, system: System) -> tuple[str, ...]:
    found = []
    if samples.arch_reason:
        override = "" if samples.arch_reason == TOLD else "; --arch overrides that"
        found.append(f"The GPU is {system.arch} because {samples.arch_reason}{override}.")
    if system.gpu and system.gpu.zero_copy and system.gpu.mapped_by:
        found.append(f"Timing shows that zero-copy is real with {system.gpu.mapped_by} buffers.")
    if system.cpu and system.cpu.cores and (lanes := system.cpu.cores.lanes):
        found.append(f"The CPU's driver vectorises loops across {lanes:g} work-items.")
    found += [
        f"The {device.upper()}'s events carry no times, so the host's clock timed its kernels."
        for device, scale in samples.clock_scales.items()
        if not scale
    ]
    found += [
        f"The {device.upper()}'s power is not measured: {why}."
        for device, why in samples.unmetered.items()
        if system.processor(device).power is None
    ]
    return tuple(found)


def _fitted(samples: Samples, name: str, source: Path) -> System:
    with located(source):
        try:
            return fit_power(fit(samples, name), samples.power)
        except (ArithmeticError, LookupError, MemoryError, ValueError) as error:
            raise InputError(
                f"these samples cannot be fitted ({error}); calibrate again"
            ) from error


def _samples_of(file: Path) -> Path:
    return file.with_suffix(".samples.json.gz")


def _refuse_newer(file: Path) -> None:
    try:
        read_toml(file)
    except NewerFormatError as error:
        raise NewerFormatError(f"{error}, or move the file away to calibrate afresh") from None
    except InputError:
        pass  # a missing or damaged file is what calibrating mends


def _keep_as_previous(file: Path) -> None:
    previous = file.with_name("previous.toml" if file.stem == LOCAL else f"previous-{file.name}")
    write_file(previous, file.read_bytes())
    if _samples_of(file).exists():
        write_file(_samples_of(previous), _samples_of(file).read_bytes())


class _Draft:
    """The file that holds the samples until they are fitted.

    It is beside the system file, or in the temporary folder if that disk fills up. A disk that is
    already full is refused here, before any measuring.
    """

    def __init__(self, file: Path, options: list[str], saved: Callable[[str], None]) -> None:
        self._options = options
        self.path, self._saved = file.with_suffix(f".partial-{os.getpid()}.samples.json.gz"), saved
        try:
            write_file(self.path, bytes(SPACE_NEEDED))
        except HetsimError as error:
            raise HetsimError(f"{error}; free some space, or choose a file with -o") from None
        self.path.unlink()

    def keep(self, samples: Samples) -> None:
        try:
            write_record(self.path, samples)
        except HetsimError:
            spare = Path(tempfile.mkdtemp(prefix="hetsim-")) / self.path.name
            write_record(spare, samples)
            self.path.unlink(missing_ok=True)
            self.path = spare
        command = shlex.join(["hetsim", "calibrate", "--from", str(self.path), *self._options])
        self._saved(f"the samples so far can be fitted: {command}")


def _measure(
    keep: Callable[[Samples], None],
    quick: bool,
    device: Sequence[str],
    halves: bool,
    arch: str | None,
    progress: Progress,
) -> Samples:
    require_pyopencl()
    # Imported here, so that fitting stored samples loads no OpenCL library.
    from hetsim.calibrate.sampling import sample
    from hetsim.opencl.machine import Machine, open_machine

    machine = open_machine(device, halves)
    lost_cpu = ""
    if len(machine.devices) == 2 and not halves:
        progress("checking the drivers", 0)
        if lost_cpu := _cpu_crash(device, quick):
            machine = Machine({"gpu": machine["gpu"]})
    if arch:
        if "gpu" not in machine.devices:
            raise InputError(f"--arch {arch} describes a GPU, and no OpenCL GPU works here")
        machine.set_integrated(arch == "integrated")
    return structs.replace(sample(machine, quick, keep, progress), lost_cpu=lost_cpu)


def _cpu_crash(device: Sequence[str], quick: bool) -> str:
    """Run the CPU's probes once in a child process. Returns how the driver failed, or "".

    A crash in this process would end the GPU's calibration too.
    """
    from hetsim.measure.isolation import ChildFailedError, isolated

    try:
        list(isolated(partial(_rehearse_cpu, device, quick), TRIAL_SECONDS, silent))
    except ChildFailedError as error:
        return "its driver hung" if error.hung else str(error).partition(";")[0]
    return ""


def _rehearse_cpu(device: Sequence[str], quick: bool, _: Progress) -> Iterator[None]:
    from hetsim.calibrate.sampling import rehearse
    from hetsim.measure.isolation import working_on
    from hetsim.opencl.machine import Machine, open_machine

    machine = Machine({"cpu": open_machine(device)["cpu"]})
    working_on("the probes", on_cpu=True)
    rehearse(machine, quick)
    yield None
