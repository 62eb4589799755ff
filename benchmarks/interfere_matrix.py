"""The time of `hetsim interfere` on tables of random requests."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    draw = random.Random(0)
    for count in (2, 10, 100, 300):
        rows = [
            f"k{i},{int(2 ** draw.uniform(0, 15))},{draw.choice((64, 128, 256, 512))},"
            f"{draw.randint(16, 96)},{draw.choice((0, 0, 4096, 32768))},{10 ** draw.uniform(-1, 1)}"
            for i in range(count)
        ]
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder) / "kernels.csv"
            table.write_text(
                "\n".join(["name,groups,group_size,registers,local_memory,time_ms", *rows])
            )
            command = [
                sys.executable,
                "-m",
                "hetsim",
                "interfere",
                table,
                "--system",
                "a100",
                "--json",
            ]
            start, used = time.perf_counter(), sum(os.times()[2:4])
            subprocess.run(command, check=True, capture_output=True)
            wall, used = time.perf_counter() - start, sum(os.times()[2:4]) - used
        print(f"{count} × {count}: {wall:.2f} s, {used:.2f} s of processor time", flush=True)


if __name__ == "__main__":
    main()
