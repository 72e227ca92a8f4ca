"""What a container's owner has said about sizing it, and the add-ons that nobody here owns."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from tonnage.model.quantity import QuantityError, parse_amount
from tonnage.model.resources import CPU, MEMORY, Amounts
from tonnage.model.workload import Workload

#: Each is for all of a workload's containers, and with `.NAME` at its end for one.
SKIP_ANNOTATION = "tonnage/skip"
MEMORY_LIMIT_ANNOTATION = "tonnage/memory-limit"
BOUND_ANNOTATIONS = {
    f"tonnage/{end}-{resource}": (end, resource)
    for end in ("min", "max")
    for resource in (CPU, MEMORY)
}
SIZING_ANNOTATIONS = (SKIP_ANNOTATION, MEMORY_LIMIT_ANNOTATION, *BOUND_ANNOTATIONS)

_SKIPPED = {"true": (CPU, MEMORY), "false": (), CPU: (CPU,), MEMORY: (MEMORY,)}
_WORDS = {SKIP_ANNOTATION: tuple(_SKIPPED), MEMORY_LIMIT_ANNOTATION: ("equal", "keep")}

_PLATFORM_NAMESPACES = (
    *("kube-system", "gke-managed-*", "gke-gmp-system", "gke-system", "gmp-system"),
    *("openshift", "openshift-*", "aks-istio-*", "app-routing-system", "amazon-guardduty"),
)
#: With the value that marks a managed add-on, where not any will do.
_PLATFORM_LABELS = {
    "addonmanager.kubernetes.io/mode": "reconcile",
    "app.kubernetes.io/managed-by": "eks",
    "eks.amazonaws.com/component": None,
    "kubernetes.azure.com/managedby": "aks",
}


class SizingPolicy(NamedTuple):
    """The exclusions and bounds for one container. Amounts are in millicores and bytes."""

    #: By resource: why it is left alone.
    skipped: Mapping[str, str] = {}
    floors: Amounts = {}
    ceilings: Amounts = {}
    #: Whether its memory limit is to equal its request.
    equal_memory_limit: bool = False


def sizing_policy(
    workload: Workload, container: str, of_namespace: Mapping[str, str]
) -> SizingPolicy:
    """A container's annotation wins over its workload's, and that over its namespace's."""
    stated: dict[str, str] = {}
    for annotations in filter(None, (of_namespace, workload.annotations)):
        for key in SIZING_ANNOTATIONS:
            if (value := annotations.get(f"{key}.{container}", annotations.get(key))) is not None:
                stated[key] = value.strip()
    for key, value in stated.items():
        if fix := fix_for_sizing_annotation(key, value):
            return _left_alone(f"its annotation {key} is not understood: {fix}")
    if SKIP_ANNOTATION not in stated and _is_managed(workload):
        return _left_alone("the platform manages it")
    bounds: dict[str, dict[str, int]] = {"min": {}, "max": {}}
    for key, (end, resource) in BOUND_ANNOTATIONS.items():
        if key in stated:
            bounds[end][resource] = parse_amount(resource, stated[key])
    if any(least > bounds["max"].get(name, least) for name, least in bounds["min"].items()):
        return _left_alone("the least that is stated for it is above the most")
    skipped = _SKIPPED[stated.get(SKIP_ANNOTATION, "false").lower()]
    return SizingPolicy(
        dict.fromkeys(skipped, "it is excluded from sizing"),
        bounds["min"],
        bounds["max"],
        stated.get(MEMORY_LIMIT_ANNOTATION, "").lower() == "equal",
    )


def fix_for_sizing_annotation(key: str, value: str) -> str | None:
    """What to write in place of the value. None where it is valid."""
    if key in _WORDS:
        return None if value.strip().lower() in _WORDS[key] else f"give {' or '.join(_WORDS[key])}"
    resource = BOUND_ANNOTATIONS[key][1]
    least, example = (1, "250m") if resource == CPU else (2**20, "512Mi")
    try:
        is_valid = parse_amount(resource, value) >= least
    except QuantityError:
        is_valid = False
    return None if is_valid else f"give an amount such as {example}"


def _left_alone(why: str) -> SizingPolicy:
    return SizingPolicy(dict.fromkeys((CPU, MEMORY), why))


def in_system_namespace(workload: Workload) -> bool:
    return workload.platform in ("kubernetes", "table") and any(
        fnmatchcase(workload.namespace, each) for each in _PLATFORM_NAMESPACES
    )


def _is_managed(workload: Workload) -> bool:
    """The platform would undo a change, and a node may depend on the add-on to run at all."""
    if workload.platform not in ("kubernetes", "table"):
        return False
    labels = {**workload.labels, **workload.own_labels}
    return in_system_namespace(workload) or any(
        key in labels and value in (None, labels[key].lower())
        for key, value in _PLATFORM_LABELS.items()
    )
