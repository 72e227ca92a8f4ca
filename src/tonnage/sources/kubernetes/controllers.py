"""The built-in kinds that own pods."""

from typing import NamedTuple

import msgspec

from tonnage.model.admission import as_daemon
from tonnage.model.origin import Origin
from tonnage.model.pod import Owner
from tonnage.model.policies import scaled
from tonnage.model.selectors import LabelSelector, Selector, equal_to
from tonnage.model.workload import Workload
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import (
    controller_of,
    kept_annotations,
    name_of,
    namespace_of,
    version_of,
)
from tonnage.sources.kubernetes.pods import claim_names, template_spec

#: Kinds whose pods get the scheduler's default topology spread.
_SPREAD_KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
CONTROLLER_KINDS = (*_SPREAD_KINDS, "DaemonSet", "Job", "CronJob")


class Controller(NamedTuple):
    workload: Workload
    #: What controls it in turn, as a Deployment does a ReplicaSet.
    owner: Owner | None = None
    #: The selector that spreads its pods by default.
    spread_selector: Selector | None = None


def read_controller(document: Document, kind: str) -> Controller:
    spec_origin = document.origin.at("spec")
    if kind == "CronJob":
        cron_job = document.decode(wire.CronJob)
        metadata, spec = cron_job.metadata, cron_job.spec.job_template.spec
        spec_origin = spec_origin.at("jobTemplate", "spec")
        replicas = 0 if cron_job.spec.suspend else _job_pods(spec)
    else:
        controller = document.decode(wire.Controller)
        metadata, spec = controller.metadata, controller.spec
        replicas = spec.replicas
        if kind == "Job":
            replicas = 0 if _has_ended(controller.status) else _job_pods(spec)
    name = name_of(metadata, document.origin)
    template = template_spec(spec.template.spec, spec_origin.at("template", "spec"))
    workload = Workload(
        kind,
        name,
        namespace_of(metadata),
        as_daemon(template) if kind == "DaemonSet" else template,
        replicas=replicas,
        labels=spec.template.metadata.labels,
        annotations=kept_annotations(metadata) | kept_annotations(spec.template.metadata),
        pod_owner=Owner(kind, name),
        claims=claim_names(spec.template.spec),
        claim_templates=tuple(claim.metadata.name for claim in spec.volume_claim_templates),
        surge=_surge(spec) if kind == "Deployment" else 0,
        origin=document.origin,
        own_labels=metadata.labels,
        version=version_of(metadata),
    )
    selector = _selector(spec, spec_origin) if kind in _SPREAD_KINDS else None
    return Controller(workload, controller_of(metadata), selector)


def _job_pods(spec: wire.ControllerSpec) -> int:
    if spec.suspend:
        return 0
    if spec.completions is None:
        return spec.parallelism
    return max(0, min(spec.parallelism, spec.completions))


def _has_ended(status: wire.ControllerStatus) -> bool:
    return any(
        condition.type in ("Complete", "Failed") and str(condition.status) == "True"
        for condition in status.conditions
    )


def _surge(spec: wire.ControllerSpec) -> int:
    if spec.strategy.type == "Recreate":
        return 0
    return min(spec.replicas, scaled(spec.strategy.rolling_update.max_surge, spec.replicas))


def _selector(spec: wire.ControllerSpec, spec_origin: Origin) -> Selector:
    try:
        if spec.selector.keys() & {"matchLabels", "matchExpressions"}:
            stated = {key: value for key, value in spec.selector.items() if value is not None}
            return msgspec.convert(stated, LabelSelector).requirements
        labels = msgspec.convert(spec.selector, dict[str, str])
    except msgspec.ValidationError as error:
        raise spec_origin.at("selector").error(f"not a label selector: {error}") from error
    return equal_to(labels or spec.template.metadata.labels)
