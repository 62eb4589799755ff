"""Check that hetsim installs from wheels alone on Linux, macOS and Windows, x86-64 and ARM.

All extras are resolved together, which proves every smaller set too, for the oldest Python that
hetsim supports and for a recent one. It needs `uv` and a package index.
"""

import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

ROOT = Path(__file__).parent.parent
PLATFORMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "x86_64-apple-darwin",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
    "aarch64-pc-windows-msvc",
)
RECENT_PYTHON = "3.14"


def failure(case: tuple[str, str]) -> str:
    """Why a platform and a Python have no set of wheels, or an empty string if they have one."""
    platform, python = case
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "pyproject.toml"]
    command += ["--all-extras", "--only-binary", ":all:"]
    command += ["--python-platform", platform, "--python-version", python]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    return f"{platform}, Python {python}:\n{done.stderr}" if done.returncode else ""


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    named = ",".join(re.findall(r"pip install [^\[\n&]*\[([\w,]+)\]", readme))
    if missing := set(named.split(",")).difference(project["optional-dependencies"]):
        sys.exit(f"The README names extras that do not exist: {sorted(missing)}")
    pythons = project["requires-python"].removeprefix(">="), RECENT_PYTHON
    with ThreadPoolExecutor(len(PLATFORMS)) as pool:
        failures = list(filter(None, pool.map(failure, product(PLATFORMS, pythons))))
    if failures:
        sys.exit("\n".join(failures))
    print(f"All extras resolve on {len(PLATFORMS)} platforms, for Python {' and '.join(pythons)}.")


if __name__ == "__main__":
    main()
