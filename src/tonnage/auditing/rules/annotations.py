"""Waivers, and annotations that would silently do nothing."""

from collections.abc import Iterator

from tonnage.auditing.subject import Subject, Violation
from tonnage.model.config import WAIVE_ANNOTATION
from tonnage.model.finding import RULES
from tonnage.model.runtimes.inference import (
    RUNTIME_ANNOTATION,
    RUNTIMES,
    USABLE_CPUS_ANNOTATION,
    parse_usable_cpus,
)
from tonnage.model.sizing_policy import SIZING_ANNOTATIONS, fix_for_sizing_annotation
from tonnage.model.workload import Workload, containers_of


def waiver_reason(violation: Violation, workload: Workload) -> str | None:
    key, annotations = f"{WAIVE_ANNOTATION}.{violation.rule}", workload.annotations
    reason = annotations.get(f"{key}.{violation.container}") or annotations.get(key, "")
    return reason.strip() or None


def invalid_annotations(subject: Subject) -> Iterator[Violation]:
    names = {"", *(each.name for each in containers_of(subject.workload))}
    for key, value in subject.workload.annotations.items():
        if (fix := _fix_for(key, value, names)) is not None:
            message = f"The annotation {key} has no effect."
            yield Violation(
                "invalid-annotation", "warning", subject.workload.origin, None, message, fix
            )


def _fix_for(key: str, value: str, containers: set[str]) -> str | None:
    stem, _, container = key.partition(".")
    if stem == WAIVE_ANNOTATION:
        rule, _, container = container.partition(".")
        if rule not in RULES or not value.strip():
            return f"Write it as {WAIVE_ANNOTATION}.RULE, with the reason as its value."
    elif stem == RUNTIME_ANNOTATION:
        if value not in RUNTIMES:
            return f"The runtimes are {', '.join(RUNTIMES)}."
    elif stem == USABLE_CPUS_ANNOTATION:
        if parse_usable_cpus(value) is None:
            return "Give a number above 0, or 'unbounded'."
    elif stem in SIZING_ANNOTATIONS:
        if fix := fix_for_sizing_annotation(stem, value):
            return f"As its value, {fix}."
    else:
        return None
    return None if container in containers else f"No container is named {container!r}."
