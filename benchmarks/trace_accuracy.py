"""How well a naive program's trace predicts its real rewrites, and the same program on another GPU.

python benchmarks/trace_accuracy.py measure h100.zip --seed 1    on the machine with the GPU
python benchmarks/trace_accuracy.py score h100.zip --recorded-on h100
python benchmarks/trace_accuracy.py score h100.zip --recorded-on h100 --on h200.zip --system h200
python benchmarks/trace_accuracy.py overhead h100.zip            what the profiler costs the host

The archive holds every time that was measured and the raw traces. A prediction is the median over
five recordings, and is set against the median of the runs, which no profiler watched.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

from msgspec import structs
from trace_programs import LAUNCHES

import hetsim
from hetsim.importers.traces.formats import load_trace
from hetsim.studies.record import record

PROGRAMS = Path(__file__).with_name("trace_programs.py")
JOBS = {"opencl": ["opencl", "opencl-recorded"], "torch": ["torch"]}
PATIENCE = 90
MODES = {"naive": "unprofiled", "pinned": "copy", "overlapped": "streams"}


def measure(archive, jobs, options):
    """A job that fails or hangs leaves what it had, and the others' results."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    zipfile.ZipFile(archive, "w").close()
    for job in jobs:
        with tempfile.TemporaryDirectory() as folder:
            command = ["timeout", str(PATIENCE), sys.executable, str(PROGRAMS), job, folder]
            try:
                if job == "opencl-recorded":
                    status = record([*command, *options], Path(folder, "opencl.json")).status
                else:
                    status = subprocess.run([*command, *options], check=False).returncode
            except hetsim.InputError as error:
                status = error
            print(job, "exit", status, flush=True)
            with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as kept:
                for file in Path(folder).iterdir():
                    kept.write(file, file.name)


def results(archive, key):
    with zipfile.ZipFile(archive) as kept:
        found = [json.loads(kept.read(name)) for name in kept.namelist() if ".result" in name]
    return {name: value for each in found for name, value in each.get(key, {}).items()}


def windowed(trace, window):
    """The part of a recording that one timed run made."""
    if window is None:
        return trace
    calls = [call for call in trace.calls if window[0] <= call.start <= window[1]]
    numbers = {call.id for call in calls}
    activities = [activity for activity in trace.activities if activity.call in numbers]
    return structs.replace(trace, calls=calls, activities=activities)


def result_in(answer, mode):
    """Where the profiler's cost is too small to matter, `recorded` stands for `unprofiled`."""
    return {result.mode: result for result in answer.results}.get(mode, answer["recorded"])


def host_side(kept, entry):
    """A PyTorch trace's calls in order, its count of operators, and its median launch."""
    events = json.loads(kept.read(entry["file"]))["traceEvents"]
    calls = [e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")]
    launch = median(call["dur"] for call in calls if "Launch" in call["name"])
    operators = sum(e.get("cat") == "cpu_op" for e in events)
    return sorted(calls, key=lambda call: call["ts"])[2:-2], operators, launch


def overhead(archive):
    """The profiler's costs in `importers.cupti`. Neither comes from a time that is predicted.

    A call's is from a loop of tiny launches, and an operator's from recordings with and without.
    """

    def between(calls):
        return sum(b["ts"] - a["ts"] - a["dur"] for a, b in pairwise(calls))

    per_call, per_operator = [], []
    with zipfile.ZipFile(archive) as kept:
        result = json.loads(kept.read("torch.result"))
        plain = median(result["launches"]) * 1e6 / LAUNCHES
        for calls, operators, launch in (host_side(kept, e) for e in result["profiled launches"]):
            added = calls[-1]["ts"] - calls[0]["ts"] - plain * (len(calls) - 1)
            numbered = calls[-1]["args"]["correlation"] - calls[0]["args"]["correlation"]
            per_call += [added / numbered / launch] * (not operators)
        for name, (entry,) in result["operators"].items():
            calls, operators, launch = host_side(kept, entry)
            without = median(between(host_side(kept, e)[0]) for e in result["traces"][name])
            per_operator.append((between(calls) - without) / operators / launch)
    print(f"in launches: {median(per_call):.3f} a call, {median(per_operator):.2f} an operator")


def score(archive, other, key, **options):
    times, errors, load = results(other or archive, "times"), {}, cache(load_trace)
    inside = []
    print(
        f"{'program':28}{'form':11}measured  predicted   error   noise  inside  replay  no change"
    )
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive) as kept:
        kept.extractall(folder)
        for name, entries in results(archive, key).items():
            try:
                traces = [windowed(load(Path(folder, e["file"])), e.get("window")) for e in entries]
            except hetsim.InputError as error:
                print(f"{name:28}not scored: {error}")
                continue
            answers = [hetsim.predict(t, **options) for t in traces]
            recorded = median(answer.trace.recorded_seconds for answer in answers)
            replay = max((answer.trace.replay_error for answer in answers), key=abs)
            for form, mode in MODES.items():
                runs = times[name][form]
                real, noise = median(runs), median(runs[::2]) / median(runs[1::2] or runs) - 1
                found = sorted((result_in(a, mode) for a in answers), key=lambda r: r.seconds)
                middle = found[len(found) // 2]
                errors.setdefault(form, []).append(abs(error := middle.seconds / real - 1))
                inside.append(middle.low <= real <= middle.high)
                print(
                    f"{name:28}{form:11}{real * 1e3:5.1f} ms{middle.seconds * 1e3:8.1f} ms"
                    f"{error:+8.1%}{abs(noise):8.1%}{inside[-1]!s:>8}"
                    f"{replay:+8.1%}{recorded / real - 1:+11.0%}"
                )
    errors["rewritten"] = [*errors.get("pinned", ()), *errors.get("overlapped", ())]
    for form, each in errors.items():
        if each:
            print(f"mean error, {form}: {fmean(each):.1%} over {len(each)}; worst {max(each):.1%}")
    print(f"inside the interval: {sum(inside)} of {len(inside)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=("measure", "score", "overhead"))
    parser.add_argument("archive", type=Path)
    parser.add_argument("--only", choices=("torch", "opencl"))
    parser.add_argument("--rounds", default="11")
    parser.add_argument("--seed", default="0", help="draws the batches, widths and lengths")
    parser.add_argument("--scale", default="1", help="the batches' size; 0.01 suits a CPU")
    parser.add_argument("--recorded-on")
    parser.add_argument("--host-scale", type=float)
    parser.add_argument("--operators", action="store_true", help="score the traces with CPU events")
    parser.add_argument("--on", type=Path, help="the archive of another machine")
    parser.add_argument("--system", help="that machine's system")
    given = parser.parse_args()
    if bool(given.on) != bool(given.system):
        parser.error("--on and --system go together")
    if given.action == "measure":
        jobs = JOBS[given.only] if given.only else [job for each in JOBS.values() for job in each]
        options = [f"--{key}={getattr(given, key)}" for key in ("rounds", "scale", "seed")]
        measure(given.archive, jobs, options)
    elif given.action == "overhead":
        overhead(given.archive)
    else:
        key = "operators" if given.operators else "traces"
        options = {name: getattr(given, name) for name in ("recorded_on", "system", "host_scale")}
        score(given.archive, given.on, key, **options)


if __name__ == "__main__":
    main()
