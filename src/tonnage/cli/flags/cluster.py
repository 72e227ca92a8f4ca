"""The flags that name a live cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclopts import Parameter

from tonnage.errors import InputError

if TYPE_CHECKING:
    from tonnage.api.inputs import LiveSource
    from tonnage.sources.kubernetes.live import LiveCluster


@Parameter(name="*", group="Live cluster")
@dataclass(frozen=True, kw_only=True)
class ClusterFlags:
    """The flags that name a live cluster.

    Parameters
    ----------
    live
        Read the Kubernetes cluster of kubectl's current context.
    context
        Read the Kubernetes cluster of this kubeconfig context.
    kubeconfig
        Read the cluster that this file names, and not the one in $KUBECONFIG or ~/.kube/config.
    namespace
        Read only this namespace of the live cluster, and no nodes.
    ecs_cluster
        Read this ECS cluster, with AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL.
    """

    live: bool = False
    context: str | None = None
    kubeconfig: str | None = None
    namespace: str | None = None
    ecs_cluster: str | None = None

    def inputs(self, paths: Sequence[str]) -> "list[str | LiveSource]":
        live = self.kubernetes()
        return [*paths, *([live] if live else []), *self._ecs()]

    def _ecs(self) -> "list[LiveSource]":
        if self.ecs_cluster is None:
            return []
        from tonnage.sources.ecs.live import EcsCluster

        return [EcsCluster(self.ecs_cluster)]

    def kubernetes(self) -> "LiveCluster | None":
        if self.live or self.context is not None or self.kubeconfig is not None:
            from tonnage.sources.kubernetes.live import LiveCluster

            return LiveCluster(self.context, self.kubeconfig, self.namespace)
        if self.namespace is not None:
            raise InputError("applies to a live cluster; add --live or --context", "--namespace")
        return None


NO_CLUSTER_FLAGS = ClusterFlags()
