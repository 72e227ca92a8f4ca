"""Manifests that hold only part of a workload, as a Kustomize patch does."""

from collections.abc import Sequence

from tonnage.model.workload import Workload
from tonnage.rightsize.draft import RESOURCES, PodDraft
from tonnage.sources.kubernetes.workloads import CONTROLLER_KINDS

_UNMERGED = "one of its manifests patches another; pass the output of kubectl kustomize"


def decline_unmerged(pods: Sequence[PodDraft], superseded: Sequence[Workload]) -> None:
    """The other part may hold a heap, a limit or a request that the advice would break."""
    redefined = {workload.key for workload in superseded}
    patched = {workload.key for workload in superseded if _is_partial(workload)}
    for pod in pods:
        key, is_partial = pod.workload.key, _is_partial(pod.workload)
        if key in patched or (is_partial and key in redefined):
            for resource in RESOURCES:
                pod.decline(resource, _UNMERGED)
            pod.warn(_UNMERGED)
        elif is_partial:
            pod.warn("its manifest lacks an image, so a heap or limit may be set elsewhere too")


def _is_partial(workload: Workload) -> bool:
    """The containers of a custom resource are often completed by its operator."""
    return (
        workload.platform == "kubernetes"
        and workload.declared
        and workload.kind in CONTROLLER_KINDS
        and not all(container.image for container in workload.template.containers)
    )
