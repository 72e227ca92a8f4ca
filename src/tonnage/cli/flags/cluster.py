"""The flags that name a live cluster, and that say how a repository is rendered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tonnage.errors import InputError
from tonnage.sources.repository.options import Repository

if TYPE_CHECKING:
    from tonnage.api.inputs import LiveSource
    from tonnage.sources.kubernetes.live import LiveCluster


@Parameter(name="*", group="Live cluster")
@dataclass(frozen=True, kw_only=True)
class ClusterFlags:
    """The flags that name a live cluster, and that say how a repository is rendered.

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
    release
        Render a Helm chart among the inputs as NAME or NAMESPACE/NAME.
    fetch
        Download the charts and remote bases that the inputs name.
    """

    live: bool = False
    context: str | None = None
    kubeconfig: str | None = None
    namespace: str | None = None
    ecs_cluster: str | None = None
    release: Annotated[str | None, Parameter(group="Repositories")] = None
    fetch: Annotated[bool, Parameter(group="Repositories")] = False

    def inputs(self, paths: Sequence[str]) -> "list[str | Repository | LiveSource]":
        live = self.kubernetes()
        return [*self.rendered(paths), *([live] if live else []), *self._ecs()]

    def rendered(self, paths: Sequence[str]) -> list[str | Repository]:
        """The paths, with how to render what they hold."""
        if self.release is None and not self.fetch:
            return list(paths)
        return [Repository(path, self.release, self.fetch) for path in paths]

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
