"""What `subset` answers with."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from hetsim.core.files import FORMAT
from hetsim.core.runtime import Shown
from hetsim.importers.tables.profilers import Values
from hetsim.studies.subset.pca import Components, Space


class Cluster(Struct, frozen=True, kw_only=True):
    """`spread` is the members' mean distance from the `representative`.

    `traits` are the metrics that set the cluster apart most, in standard deviations. When metrics
    are resampled, `stability` is the mean Jaccard index with the most similar cluster, and
    `chosen_again` how often the representative is one.
    """

    representative: str
    members: Sequence[str]
    weight: float
    spread: float
    traits: Mapping[str, float]
    stability: float
    chosen_again: float


class Component(Struct, frozen=True):
    """Its share of the `variance`, and its correlation with the metrics that it follows most."""

    variance: float
    loadings: Mapping[str, float]
    lowest: str
    highest: str


class Pair(Struct, frozen=True):
    """A distance is the root mean square difference of all metrics, in standard deviations."""

    workload: str
    nearest: str
    distance: float
    traits: Mapping[str, float] = {}


class Stability(Struct, frozen=True):
    """The mean adjusted Rand index of the clusters against those of so many resamples."""

    agreement: float
    resamples: int


class Gap(Struct, frozen=True):
    """A cluster in which a suite has nothing. `filler` is at `distance` from its nearest."""

    filler: str
    suite: str
    distance: float
    members: Sequence[str]
    traits: Mapping[str, float]


class Suite(Struct, frozen=True, kw_only=True):
    """`diversity` is the root mean square distance between its workloads, over that of all.

    `reach` is the share of all workloads that lie in clusters where it has one. `subset` weighs
    one of its own workloads from each of those clusters.
    """

    name: str
    workloads: int
    diversity: float
    reach: float
    subset: Mapping[str, float]
    gaps: Sequence[Gap]


class Trial(Struct, frozen=True, kw_only=True):
    """A held-out system's geometric mean speed-up, run one `way`, by all workloads and the subset.

    `error` is subset / whole - 1, and `random_error` the mean size of that for random subsets.
    """

    system: str
    way: str
    whole: float
    subset: float
    error: float
    random_error: float


class Proof(Struct, frozen=True, kw_only=True):
    """The mean and worst size of the trials' errors, and the share of random subsets as good."""

    reference: str
    chosen_on: Sequence[str]
    trials: Sequence[Trial]
    error: float
    worst: float
    random_error: float
    random_as_good: float


class Geometry(Struct, frozen=True):
    """What the pictures are drawn from. `tree` is a SciPy linkage matrix."""

    space: Space
    components: Components
    tree: Values
    coverages: Values


class Subset(Shown, frozen=True, kw_only=True):
    """`coverage` is the share of the metrics' variance that lies between the clusters.

    `reason` says why there are this many. `isolated` are the few farthest from their nearest, be
    they `outliers` or not. `files` has the file of each representative that is a user's workload,
    and `size` the size at which workloads were simulated.
    """

    clusters: Sequence[Cluster]
    coverage: float
    reason: str
    linkage: str
    components: Sequence[Component]
    redundant: Sequence[Pair]
    outliers: Sequence[Pair]
    isolated: Sequence[Pair]
    stability: Stability
    suites: Sequence[Suite]
    proof: Proof | None = None
    files: Mapping[str, str] = {}
    size: str | None = None
    notes: Sequence[str]
    geometry: Geometry

    @property
    def weights(self) -> dict[str, float]:
        return {cluster.representative: cluster.weight for cluster in self.clusters}

    def to_dict(self) -> dict[str, Any]:
        """Everything but the geometry's arrays, as JSON's types."""
        fields, space = structs.asdict(self), self.geometry.space
        del fields["geometry"]
        read = {
            "workloads": space.workloads,
            "metrics": space.metrics,
            "dropped_metrics": space.dropped,
            "missing_values": space.missing,
            "dropped_workloads": space.left_out,
        }
        data: dict[str, Any] = msgspec.to_builtins({"format": FORMAT} | fields | read)
        return data
