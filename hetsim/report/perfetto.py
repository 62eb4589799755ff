"""Timelines as trace events, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hetsim.core.files import write_file
from hetsim.core.outputs import TIMELINE, check_output
from hetsim.core.timeline import Timeline


def write_timelines(path: Path, timelines: Mapping[str, Timeline]) -> None:
    """Write a file in which each timeline appears as a process, and each lane as a thread."""
    check_output(path, TIMELINE)
    events: list[dict[str, Any]] = []
    for pid, (title, timeline) in enumerate(timelines.items(), 1):
        lanes = {lane: tid for tid, lane in enumerate(timeline.lanes(), 1)}
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}})
        for lane, tid in lanes.items():
            events.append(
                {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": lane}}
            )
        for span in timeline.spans:
            args = {"issued_us": span.issued * 1e6, "step": span.step, "limited_by": span.limit}
            if span.weight != 1:
                args["iterations"] = span.weight
            name = f"{span.kind} {span.name}" if span.kind in ("h2d", "d2h") else span.name
            events.append(
                {
                    "ph": "X",
                    "name": name,
                    "cat": span.kind,
                    "pid": pid,
                    "tid": lanes[span.lane],
                    "ts": span.start * 1e6,
                    "dur": span.seconds * 1e6,
                    "args": args,
                }
            )
    write_file(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))
