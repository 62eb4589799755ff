"""Replays traces from their dependencies and durations, beside the time that each really took.

python benchmarks/trace_replay.py FILE...

`halved` is the replay with every kernel half as long, over the replay: a program whose start times
were replayed would not move. `unexplained` is delay that no dependency explains. It is left out of
the replay unless the trace is cut, or has collectives or several GPUs; there it is `kept`.
"""

import sys
from pathlib import Path

from hetsim.importers.traces.formats import load_trace
from hetsim.traces.notes import flaws_of
from hetsim.traces.recording import Recording


def row(path):
    trace = load_trace(path)
    recording, halved = Recording(trace), Recording(trace, kernel_scale=0.5)
    replay, seconds = recording.replay, recording.replayed.seconds
    faster = halved.simulate(halved.replay.plan, halved.source.system).seconds
    unexplained = sum(replay.unexplained) / replay.seconds
    kept = " kept" if replay.keeps_delays else ""
    return ", ".join(flaws_of(recording)), (
        f"{path.name:44}{len(trace.activities):9,}{replay.seconds * 1e3:13.3f}"
        f"{recording.error:+9.2%}{faster / seconds:8.2f}{unexplained:13.1%}{kept}"
    )


def main():
    print(f"{'trace':44} commands  recorded ms    error  halved  unexplained")
    rows = sorted(row(Path(name)) for name in sys.argv[1:])
    for flaws in dict.fromkeys(flaws for flaws, _ in rows):
        print(f"[{flaws or 'whole'}]", *(text for own, text in rows if own == flaws), sep="\n")


if __name__ == "__main__":
    main()
