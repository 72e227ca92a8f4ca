"""What `verify` needs of a `plan` or `recommend` that was saved as JSON, by any release."""

import msgspec

from tonnage.model.recommendation import Recommendation


class SavedTotals(msgspec.Struct, frozen=True):
    nodes: int
    hourly_cost: float
    unplaced: int = 0


class SavedNode(msgspec.Struct, frozen=True):
    node: str
    node_type: str = ""
    hourly_cost: float = 0
    pool: str | None = None


class SavedSize(msgspec.Struct, frozen=True):
    """A workload whose pods change, and their size before."""

    workload: str
    pods: float = 0
    old_cpu_cores: float | None = None
    old_memory_bytes: int | None = None


class SavedReplicas(msgspec.Struct, frozen=True):
    workload: str
    current_peak_replicas: int | None = None


class SavedUnplaced(msgspec.Struct, frozen=True):
    workload: str


class SavedValue(msgspec.Struct, frozen=True):
    workload: str
    container: str | None
    setting: str
    old: str | None


class SavedPatches(msgspec.Struct, frozen=True):
    changes: list[SavedValue] = []


class SavedPlan(msgspec.Struct, frozen=True):
    recommendations: list[Recommendation]
    schema: int = 1
    #: Absent from a plan of the first release.
    usage_until_ms: int | None = None
    patches: SavedPatches | None = None
    #: Only `recommend` has this.
    replicas: list[SavedReplicas] = []
    #: Only `plan` has the rest.
    method: str | None = None
    before: SavedTotals | None = None
    after: SavedTotals | None = None
    nodes_before: list[SavedNode] = []
    nodes: list[SavedNode] = []
    removals: list[SavedNode] = []
    changes: list[SavedSize] = []
    unplaced: list[SavedUnplaced] = []
