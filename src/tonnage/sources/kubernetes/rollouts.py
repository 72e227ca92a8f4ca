"""Argo Rollouts that have no template, and borrow a Deployment's through `workloadRef`."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.kinds import ROLLOUT, api_group
from tonnage.model.origin import Origin
from tonnage.model.pod import Owner
from tonnage.model.result import Skipped
from tonnage.model.selectors import ApiStruct
from tonnage.model.workload import Workload, workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.embedded import value_at
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import kept_annotations, name_of, namespace_of
from tonnage.sources.kubernetes.workloads import DeclaredWorkload


class _Reference(ApiStruct, frozen=True):
    name: str
    kind: str = "Deployment"
    scale_down: str = "never"


class _Spec(ApiStruct, frozen=True):
    workload_ref: _Reference
    replicas: wire.Count = 1


class _Rollout(wire.Object, frozen=True):
    spec: _Spec


class WorkloadRef(NamedTuple):
    rollout: _Rollout
    origin: Origin


def rollout_shape(document: Document, kind: str) -> type[msgspec.Struct] | None:
    if kind != ROLLOUT or api_group(document.api_version) != "argoproj.io":
        return None
    if value_at(document.data, ("spec", "workloadRef")) is not None:
        return _Rollout
    has_pods = value_at(document.data, ("spec", "template", "spec", "containers"))
    return wire.ControllerObject if has_pods else None


def read_workload_ref(document: Document, kind: str) -> WorkloadRef | None:
    if rollout_shape(document, kind) is not _Rollout:
        return None
    return WorkloadRef(document.decode(_Rollout), document.origin)


def follow_workload_refs(
    references: Iterable[WorkloadRef],
    controllers: dict[str, DeclaredWorkload],
    superseded: list[Workload],
    cluster: Cluster,
) -> None:
    """The Deployment's definitions become the Rollout's. It stays only if it runs pods too."""
    idle = set()
    latest = {(namespace_of(e.rollout.metadata), e.rollout.metadata.name): e for e in references}
    for (namespace, _), (rollout, origin) in latest.items():
        name, lent = name_of(rollout.metadata, origin), rollout.spec.workload_ref
        key = workload_key(namespace, lent.kind, lent.name)
        if key not in controllers:
            reason = f"the Rollout {name} takes its template from {key}, which is not in the input"
            cluster.skipped.append(Skipped(origin.file, reason))
            continue
        lender = controllers[key].workload
        borrower = _as_rollout(lender, rollout, name)
        controllers[borrower.key] = DeclaredWorkload(borrower)
        superseded += [_as_rollout(each, rollout, name) for each in superseded if each.key == key]
        if not lender.replicas or (lent.scale_down != "never" and lender.version is None):
            idle.add(key)
    for key in idle:
        del controllers[key]
    superseded[:] = [each for each in superseded if each.key not in idle]


def _as_rollout(lender: Workload, rollout: _Rollout, name: str) -> Workload:
    return replace(
        lender,
        kind=ROLLOUT,
        name=name,
        replicas=rollout.spec.replicas,
        annotations=kept_annotations(rollout.metadata) | dict(lender.annotations),
        pod_owner=Owner(ROLLOUT, name),
        surge=0,
        rolling_update=None,
        own_labels={**lender.own_labels, **rollout.metadata.labels},
        template_of=Owner(lender.kind, lender.name),
    )
