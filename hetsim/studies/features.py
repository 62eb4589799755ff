"""The `features` command: what a workload's kernels do, found from their source."""

from collections.abc import Mapping
from pathlib import Path

from hetsim.core.errors import InputError
from hetsim.core.expressions import Expression
from hetsim.core.features import WorkloadFeatures
from hetsim.core.files import write_record
from hetsim.core.outputs import FEATURES, writes
from hetsim.core.progress import Progress, silent
from hetsim.core.workload.files import WorkloadLike, load_workload
from hetsim.kernel_costs.stored_features import (
    TIME_LIMIT,
    extract,
    stored_features,
)

MAX_TIME_LIMIT = 86_400


@writes(FEATURES)
def features(
    workload: WorkloadLike,
    *,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    refresh: bool = False,
    time_limit: float = TIME_LIMIT,
    output: Path | str | None = None,
    progress: Progress = silent,
) -> WorkloadFeatures:
    """The features of each kernel step that has source, at exactly these parameters.

    They are extracted and cached, unless they are cached already and `refresh` is false. Raises
    `InputError` for a kernel that does not compile, goes out of bounds, or whose sample has not
    ended after `time_limit` seconds.
    """
    if not 0 < time_limit <= MAX_TIME_LIMIT:
        raise InputError(
            f"the time limit is {time_limit:g} s, but must be from over 0 to {MAX_TIME_LIMIT:,}"
        )
    loaded = load_workload(workload, params, size)
    if not loaded.has_source:
        raise InputError(f"{loaded.where}: no step has a 'source', which features come from")
    found = None if refresh else stored_features(loaded)
    found = found or extract(loaded, time_limit, progress)
    if output:
        write_record(Path(output), found)
    return found
