"""Times hetsim beside simple baselines, and exits with 1 if a time or a memory budget is passed.

python benchmarks/speed.py [PART]... [--device NAME]

Wall times need a quiet machine. What needs an OpenCL device or an extra is left out without it.
"""

import argparse
import os
import sys
import tempfile
from importlib import import_module

PARTS = ("simulator", "repeats", "startup", "sweeps", "executor", "commands")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--device", help="for the executor; by default the GPU, else the CPU")
    given, missed = parser.parse_args(), 0
    if strangers := set(given.parts) - set(PARTS):
        parser.error(f"unknown part '{strangers.pop()}'; there are {', '.join(PARTS)}")
    for part in given.parts or PARTS:
        module = import_module(f"speeds.{part}")
        print(f"\n{part}: {module.__doc__.splitlines()[0]}")
        for row in module.rows(given.device) if part == "executor" else module.rows():
            verdict = {True: "ok", False: "FAILED", None: ""}[row.met]
            print(f"  {row.what:<44} {row.target:<17} {verdict:<7} {row.figure}", flush=True)
            missed += row.met is False
    return 1 if missed else 0


if __name__ == "__main__":
    # The user's own calibration is neither used nor changed.
    with tempfile.TemporaryDirectory() as os.environ["HETSIM_HOME"]:
        sys.exit(main())
