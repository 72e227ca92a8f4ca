"""The settings of Karpenter and cluster-autoscaler, as their own objects state them."""

import re
from collections.abc import Mapping
from typing import Literal

import msgspec

from tonnage.model.constraints import Taint
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.resources import Amounts
from tonnage.model.selectors import Labels, Selector

ConsolidationPolicy = Literal["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"]
DisruptionReason = Literal["Empty", "Underutilized", "Drifted"]

STATUS_CONFIG_MAP = "cluster-autoscaler-status"
PRIORITY_CONFIG_MAP = "cluster-autoscaler-priority-expander"
KARPENTER_IMAGES = ("karpenter/controller", "karpenter")
CLUSTER_AUTOSCALER_IMAGES = ("cluster-autoscaler",)
#: The settings that a replay follows, and so a snapshot keeps.
KARPENTER_VARIABLES = ("FEATURE_GATES", "PREFERENCE_POLICY")
_FLAGS = re.compile(
    r"expander|scale-down-[a-z-]+|ignore-daemonsets-utilization|skip-nodes-with-[a-z-]+"
    r"|balance-similar-node-groups|enforce-node-group-min-size|expendable-pods-priority-cutoff"
    r"|max-nodes-total"
)


class NodeBudget(msgspec.Struct, frozen=True):
    """How many of a NodePool's nodes Karpenter may disrupt at once."""

    #: A count, or a percentage.
    nodes: int | str
    #: Empty for every reason.
    reasons: tuple[DisruptionReason, ...] = ()
    #: With a cron schedule in UTC, it holds only for this long after each time that it fires.
    schedule: str | None = None
    duration_seconds: float = 0


class KarpenterPool(msgspec.Struct, frozen=True):
    """A Karpenter NodePool. The defaults are Karpenter's."""

    name: str
    requirements: Selector = ()
    #: By label, the fewest distinct values that a claim must keep.
    min_values: Mapping[str, int] = {}
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    weight: int = 0
    limits: Amounts = {}
    policy: ConsolidationPolicy = "WhenEmptyOrUnderutilized"
    #: Infinite for `Never`.
    consolidate_after_seconds: float = 0
    expire_after_seconds: float = 720 * 3600
    budgets: tuple[NodeBudget, ...] = (NodeBudget("10%"),)
    #: Set for a static pool, which keeps this many nodes whatever runs.
    replicas: int | None = None
    origin: Origin = GENERATED


class NodeGroup(msgspec.Struct, frozen=True):
    """A node group of cluster-autoscaler, under the cloud's name for it."""

    name: str
    min_size: int
    max_size: int
    origin: Origin = GENERATED


def is_image(image: str, names: tuple[str, ...]) -> bool:
    """Whether its name, without tag or digest, ends in one of these."""
    folder, slash, last = image.partition("@")[0].rpartition("/")
    return f"{folder}{slash}{last.partition(':')[0]}".endswith(names)


def cluster_autoscaler_flags(words: tuple[str, ...]) -> dict[str, str]:
    """Those that a replay follows."""
    flags = {}
    for word, following in zip(words, (*words[1:], "-"), strict=False):
        name, equals, value = word.removeprefix("--").partition("=")
        if word.startswith("--") and _FLAGS.fullmatch(name):
            flags[name] = value if equals else "true" if following.startswith("-") else following
    return flags
