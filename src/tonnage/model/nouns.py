"""What each platform calls a pod and a node."""

from typing import NamedTuple


class Nouns(NamedTuple):
    pod: str = "pod"
    node: str = "node"
    a_node: str = "a node"


KUBERNETES_NOUNS = Nouns()
#: By platform. Any other has those of Kubernetes.
NOUNS = {
    "ecs": Nouns("task", "instance", "an instance"),
    "compose": Nouns("container", "host", "a host"),
}
