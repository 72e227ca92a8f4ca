"""Why a node refuses a pod, in the order in which kube-scheduler runs its filters."""

FEASIBLE = 0
NOT_NAMED = 1
UNSCHEDULABLE = 2
TAINTED = 3
NODE_AFFINITY = 4
PORTS = 5
#: The bits above `RESOURCE_SHIFT` say which resources are short.
RESOURCES = 6
GPU_MODEL = 7
VOLUME_AFFINITY = 8
VOLUME_ZONE = 9
SPREAD_LABEL = 10
SPREAD = 11
POD_AFFINITY = 12
ANTI_AFFINITY = 13
EXISTING_ANTI_AFFINITY = 14

#: The node is not part of the cluster, so no message counts it.
NOT_IN_CLUSTER = 15
#: Why preemption failed on a node.
NOT_HELPFUL = 16
NO_VICTIMS = 17

RESOURCE_SHIFT = 8
REASON_MASK = 2**RESOURCE_SHIFT - 1
MAX_RESOURCES = 63 - RESOURCE_SHIFT
