"""Why a node refuses a pod, in the order in which kube-scheduler runs its filters."""

FEASIBLE = 0
#: One of the pod's claims cannot be used at all, so no node is looked at.
UNUSABLE_CLAIM = 1
NOT_NAMED = 2
UNSCHEDULABLE = 3
TAINTED = 4
NODE_AFFINITY = 5
PORTS = 6
#: The bits above `RESOURCE_SHIFT` say which resources are short.
RESOURCES = 7
GPU_MODEL = 8
#: Another pod has its ReadWriteOncePod claim.
CLAIM_IN_USE = 9
VOLUME_LIMIT = 10
#: VolumeBinding may give several of its three reasons, which then combine as bits.
VOLUME_BINDING = 16
VOLUME_AFFINITY = VOLUME_BINDING | 1
NO_VOLUME = VOLUME_BINDING | 2
NO_STORAGE = VOLUME_BINDING | 4
VOLUME_ZONE = 24
SPREAD_LABEL = 25
SPREAD = 26
POD_AFFINITY = 27
ANTI_AFFINITY = 28
EXISTING_ANTI_AFFINITY = 29

#: The node is not part of the cluster, so no message counts it.
NOT_IN_CLUSTER = 30
#: Why preemption failed on a node.
NOT_HELPFUL = 31
NO_VICTIMS = 32

RESOURCE_SHIFT = 8
REASON_MASK = 2**RESOURCE_SHIFT - 1
MAX_RESOURCES = 63 - RESOURCE_SHIFT
