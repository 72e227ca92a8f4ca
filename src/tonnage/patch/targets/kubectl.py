"""kubectl commands, and the scripts that run them only on the objects that were read."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files

from tonnage.model.kinds import ROLLOUT
from tonnage.model.operators import CustomResource
from tonnage.model.quantity import Written, format_amount, parse_amount
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.workload import Autoscaler, Workload
from tonnage.output_files.kinds import GENERATED_HEADER
from tonnage.patch.resize import Setting
from tonnage.patch.result import STAGES, Command, Stage
from tonnage.patch.targets.cluster import (
    ANNOTATIONS,
    ClusterTarget,
    ResourcePatch,
    SizeField,
    merge_patch,
    new_sizes,
    new_targets,
    resource_operations,
    rollout_operations,
    size_field,
    sizes_of,
    target_operations,
    template_path,
)
from tonnage.sources.documents.embedded import value_at

#: Without a uid nothing tells one cluster's object from another's, so a person must name it.
_NAMED_CONTEXT = '--context="${TONNAGE_CONTEXT:?name the context of the cluster that was read}"'
_BINARY_UNITS = {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_DECIMAL_UNITS = {"T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3, "": 1}

_Object = Workload | Autoscaler | CustomResource


def commands(live: ClusterTarget) -> list[Command]:
    """One for each workload and stage, so that its pods are replaced as seldom as may be."""
    found = [
        Command(stage, workload.key, _command(workload, settings))
        for workload, stages in _by_workload(live)
        for stage, settings in stages.items()
    ]
    for resize, patch in live.operated.items():
        operations = [_uid_test(patch.resource), *resource_operations(patch)]
        command = _kubectl_patch(patch.resource.namespace, patch.resource, "json", operations)
        found.append(Command(resize.stage, resize.workload.key, command))
    return sorted(found, key=lambda command: STAGES.index(command.stage))


def scripts(live: ClusterTarget, all_commands: Sequence[Command]) -> dict[str, str]:
    """A shell script for each stage, by file name. Each checks every object before any change."""
    checks = {each.key: "".join(_checks(each, stages)) for each, stages in _by_workload(live)}
    for resize, patch in live.operated.items():
        key = resize.workload.key
        checks[key] = checks.get(key, "") + "".join(_resource_checks(patch))
    functions = files(__package__).joinpath("checks.sh").read_text(encoding="utf-8")
    texts = {}
    for number, stage in enumerate(STAGES, 1):
        own = [each for each in all_commands if each.stage == stage]
        changes = "".join(f"{each.command} || exit\n" for each in own)
        parts = [functions, *(checks[each.workload] for each in own), changes]
        body = "\n".join(parts) if own else "# Nothing changes at this stage.\n"
        texts[f"{number}-{stage}.sh"] = GENERATED_HEADER + body
    return texts


def _by_workload(live: ClusterTarget) -> list[tuple[Workload, dict[Stage, list[Setting]]]]:
    grouped: dict[str, tuple[Workload, dict[Stage, list[Setting]]]] = {}
    for resize in (each for each in live.resizes if each not in live.operated):
        _, stages = grouped.setdefault(resize.workload.key, (resize.workload, defaultdict(list)))
        stages[resize.stage] += resize.settings
    return list(grouped.values())


def _uid(read: _Object) -> str:
    if isinstance(read, CustomResource):
        return read.uid
    return read.version.uid if read.version else ""


def _uid_test(read: _Object) -> dict[str, str]:
    return {"op": "test", "path": "/metadata/uid", "value": _uid(read)}


def _object(read: _Object) -> str:
    if isinstance(read, CustomResource):
        return f"{read.kind.lower()}/{read.name}"
    if isinstance(read, Workload):
        kind, name = read.template_holder
        return f"{'rollout.argoproj.io' if kind == ROLLOUT else kind.lower()}/{name}"
    if read.is_scaled_object:
        return f"scaledobject.keda.sh/{read.scaled_object}"
    return f"hpa.v2.autoscaling/{read.name}"


def _command(workload: Workload, settings: Sequence[Setting]) -> str:
    """Halfway through, the autoscaler must see too much load and never too little."""
    lowered = [each for each in settings if each.target and each.stage == "increases"]
    raised = [each for each in settings if each.target and each.stage != "increases"]
    steps = _retarget(workload, lowered), _resize(workload, settings), _retarget(workload, raised)
    return " && ".join(step for step in steps if step)


def _resize(workload: Workload, settings: Sequence[Setting]) -> str:
    if workload.template_holder.kind == ROLLOUT:
        operations = [_uid_test(workload), *rollout_operations(settings)]
        return _kubectl_patch(workload.namespace, workload, "json", operations)
    patch = merge_patch(workload.template_holder.kind, new_sizes(settings))
    if uid := _uid(workload):
        # The server refuses to change a uid, so the patch fits no other object.
        patch = {"metadata": {"uid": uid}, **patch}
    return _kubectl_patch(workload.namespace, workload, "strategic", patch)


def _retarget(workload: Workload, targets: Sequence[Setting]) -> str:
    if not targets or workload.autoscaler is None:
        return ""
    operations = target_operations(new_targets(workload, targets))
    if _uid(workload.autoscaler):
        operations.insert(0, _uid_test(workload.autoscaler))
    return _kubectl_patch(workload.namespace, workload.autoscaler, "json", operations)


def _kubectl_patch(namespace: str, read: _Object, patch_type: str, patch: object) -> str:
    words = shlex.join([f"--namespace={namespace}", _object(read), f"--type={patch_type}"])
    context = "" if _uid(read) else f" {_NAMED_CONTEXT}"
    argument = shlex.quote(json.dumps(patch, separators=(",", ":")))
    return f"kubectl patch {words}{context} --patch {argument}"


def _checks(workload: Workload, stages: dict[Stage, list[Setting]]) -> Iterator[str]:
    """A value may be as it was read or as a stage leaves it, so stages can be skipped or rerun."""
    settings = [setting for each in stages.values() for setting in each]
    path, new = f".{'.'.join(template_path(workload.template_holder.kind))}", new_sizes(settings)
    annotations = {each.container: new.pop(each) for each in list(new) if each.group == ANNOTATIONS}
    yield from _identity_checks("read_workload", workload, workload, path, *annotations)
    yield from _size_checks(workload, new)
    for key, value in annotations.items():
        yield _line("expect", key, workload.annotations.get(key, ""), value)
    if _uid(workload):
        for container in workload.template.containers:
            yield _line("expect", f"{container.name} image", container.image)
    autoscaler, generation = workload.autoscaler, workload.version and workload.version.generation
    if autoscaler is not None:
        yield from _autoscaler_checks(workload, autoscaler, settings)
    elif generation is not None:
        # Each applied stage adds one. An autoscaler adds one whenever it scales, so it is exempt.
        yield f"generation={generation}\n"
        for stage in stages.values():
            field, value = next(iter(new_sizes(each for each in stage if each.differs).items()))
            if field.group == ANNOTATIONS:
                yield _line("count_if", field.container, value)
            else:
                yield _line("count_if", _label(field), *_spellings(field.resource, value))
        yield 'expect generation "$generation"\n'


def _resource_checks(patch: ResourcePatch) -> Iterator[str]:
    resource = patch.resource
    path = "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in patch.block)
    yield _line("read_resource", resource.namespace, _object(resource), path)
    yield _line("expect", "uid", resource.uid)
    for block in ("requests", "limits"):
        for each in (CPU, MEMORY):
            old = value_at(resource.outline, (*patch.block, block, each))
            old = "" if old is None else str(old)
            new = patch.sizes.get(block, {}).get(each, old)
            yield _line("expect", f"{each} {block.removesuffix('s')}", *dict.fromkeys([old, new]))


def _identity_checks(
    function: str, workload: Workload, read: Workload | Autoscaler, *arguments: str
) -> Iterator[str]:
    if not _uid(read):
        yield "require_context\n"
    yield _line(function, workload.namespace, _object(read), *arguments)
    if _uid(read):
        yield _line("expect", "uid", _uid(read))


def _size_checks(workload: Workload, new: dict[SizeField, str]) -> Iterator[str]:
    spec = workload.template
    if _uid(workload):
        written = {
            size_field(owner, block, resource): getattr(resources, block).get(resource)
            for owner, resources in [
                (None, spec.written),
                *((c, c.written) for c in spec.containers),
            ]
            for block in ("requests", "limits")
            for resource in (CPU, MEMORY)
            if owner or spec.pod_requests or spec.pod_limits
        }
        old = {field: _spellings(field.resource, value) for field, value in written.items()}
    else:
        # Pods and metrics show sizes with their defaults, which the template need not state.
        sizes = sizes_of(spec)
        old = {field: [*_spellings(field.resource, sizes.get(field)), ""] for field in new}
    for field, values in old.items():
        later = _spellings(field.resource, new[field]) if field in new else []
        yield _line("expect", _label(field), *dict.fromkeys([*values, *later]))


def _autoscaler_checks(
    workload: Workload, autoscaler: Autoscaler, settings: Sequence[Setting]
) -> Iterator[str]:
    changed = {(s.target.container, s.resource): s.new for s in settings if s.target}
    if not (changed or _uid(autoscaler)):
        return
    function = "read_scaled_object" if autoscaler.is_scaled_object else "read_autoscaler"
    yield from _identity_checks(function, workload, autoscaler)
    for target in autoscaler.targets:
        if target.utilisation is not None:
            percent = round(target.utilisation * 100)
            later = changed.get((target.container, target.resource), percent)
            owner = f"{target.container} " if target.container else ""
            owner = owner or (" " if autoscaler.is_scaled_object else "")
            label = f"{owner}{target.resource} target"
            yield _line("expect", label, *map(str, dict.fromkeys([percent, later])))


def _label(field: SizeField) -> str:
    return f"{field.container or '(pod)'} {field.resource} {field.block.removesuffix('s')}"


def _spellings(resource: str, written: Written | None) -> list[str]:
    """The ways in which the server may print the amount: in the largest unit that is exact."""
    if written is None:
        return [""]
    amount = parse_amount(resource, written)
    if resource == CPU or not amount:
        # A custom resource keeps what was written.
        return list(dict.fromkeys([format_amount(resource, amount), str(written)]))
    spellings = []
    for units in (_BINARY_UNITS, _DECIMAL_UNITS):
        exact = [f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0]
        spellings += exact[:1]
    return list(dict.fromkeys([str(written), *spellings]))


def _line(*words: str) -> str:
    return shlex.join(words) + "\n"
