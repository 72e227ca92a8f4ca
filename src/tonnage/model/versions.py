"""Kubernetes releases, and the rules that differ between them."""

import re
from typing import NamedTuple


class KubernetesVersion(NamedTuple):
    """A release of Kubernetes."""

    major: int
    minor: int
    patch: int = 0

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    @property
    def has_pod_level_resources(self) -> bool:
        """Older API servers discard them, unless a feature gate is on."""
        return self >= (1, 34)

    @property
    def counts_volume_attachments(self) -> bool:
        """Whether a volume that is still attached counts, though no pod on the node uses it."""
        return self >= (1, 32)

    @property
    def names_taints(self) -> bool:
        """Whether the message of a pending pod says which taint is not tolerated."""
        return self < (1, 34, 2)

    @property
    def deallocates_claims(self) -> bool:
        """Whether DynamicResources is on by default, which adds a clause to that message."""
        return self >= (1, 34)

    @property
    def balances_every_pod(self) -> bool:
        """Whether BalancedAllocation scores a pod that requests nothing."""
        return self < (1, 33)

    @property
    def scores_sidecars(self) -> bool:
        """Whether NodeResourcesFit scores a node with its pods' sidecars added up."""
        return self >= (1, 32)

    @property
    def checks_sidecar_ports(self) -> bool:
        return self >= (1, 34)

    @property
    def scores_change_in_balance(self) -> bool:
        return self >= (1, 36)

    @property
    def preemption_skips_small_nodes(self) -> bool:
        """Whether a node that could not hold the pod even when empty is called not helpful."""
        return self >= (1, 34)


#: What is assumed where no node states its version.
DEFAULT_VERSION = KubernetesVersion(1, 34, 3)

_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?")


def parse_version(text: str) -> KubernetesVersion | None:
    """From text such as `v1.33.4-eks-99d6cc0`."""
    found = _VERSION.match(text)
    return KubernetesVersion(*map(int, found.groups("0"))) if found else None
