"""One Compose service as a workload, in either spelling of its sizes."""

import math
import re
import shlex
from collections.abc import Callable

from tonnage.model.container import Container, Unresolved, WrittenResources
from tonnage.model.pod import PodSpec
from tonnage.model.quantity import Written, quoted_amount
from tonnage.model.resources import CPU, MEMORY, NVIDIA_GPU
from tonnage.model.runtimes.commands import HIDDEN
from tonnage.model.workload import MAX_REPLICAS, Workload, tonnage_annotations
from tonnage.sources.compose.variables import UNSET, with_defaults
from tonnage.sources.documents.cursor import Cursor

_SIZE = re.compile(r"([0-9]{1,16}(?:\.[0-9]+)?) ?(?:([kmgtp])i?)?b?", re.IGNORECASE)
_DEFAULT_PERIOD_MICROSECONDS = 100_000
_MAX_CPUS = 1_000_000


def service_workload(project: str, name: str, service: Cursor) -> Workload:
    deploy = service["deploy"]
    count = _agreed(deploy["replicas"], service["scale"], lambda n: n.whole_number(MAX_REPLICAS))
    replicas = count.whole_number(MAX_REPLICAS)
    pairs = _pairs(service["labels"]) | _pairs(deploy["labels"])
    labels = {key: value for key, value in pairs.items() if isinstance(value, str)}
    return Workload(
        "Service",
        name,
        project,
        PodSpec((_container(name, service),), priority=0, origin=service.origin),
        replicas=1 if replicas is None else replicas,
        annotations=tonnage_annotations(labels),
        own_labels=labels,
        platform="compose",
        origin=service.origin,
    )


def _container(name: str, service: Cursor) -> Container:
    resources = service["deploy"]["resources"]
    reservations, limits = resources["reservations"], resources["limits"]
    values = {
        ("requests", CPU): reservations["cpus"],
        ("requests", MEMORY): _agreed(reservations["memory"], service["mem_reservation"], _bytes),
        ("limits", CPU): _agreed(limits["cpus"], service["cpus"], _millicores),
        ("limits", MEMORY): _agreed(limits["memory"], service["mem_limit"], _bytes),
    }
    amounts: dict[str, dict[str, int]] = {"requests": {}, "limits": {}}
    written: dict[str, dict[str, Written]] = {"requests": {}, "limits": {}}
    for (block, resource), value in values.items():
        # Zero means no limit.
        if amount := _millicores(value) if resource == CPU else _bytes(value):
            amounts[block][resource], written[block][resource] = amount, value.value
    unknown = {resource for (_, resource), value in values.items() if value.unknown}
    if quota := _quota_millicores(service):
        amounts["limits"].setdefault(CPU, quota)
    if (gpus := _gpu_count(service["gpus"], reservations["devices"])) is None:
        unknown.add(NVIDIA_GPU)
    elif gpus:
        amounts["requests"][NVIDIA_GPU] = amounts["limits"][NVIDIA_GPU] = gpus
    image = service["image"]
    return Container(
        name,
        amounts["requests"],
        amounts["limits"],
        image=with_defaults(image.raw).replace(UNSET, "?") if image.unknown else image.text() or "",
        command=_words(service["entrypoint"]),
        args=_words(service["command"]),
        env=_pairs(service["environment"]),
        has_hidden_env=not service["env_file"].absent,
        written=WrittenResources(written["requests"], written["limits"]),
        origin=service.origin,
        cpu_shares=service["cpu_shares"].whole_number() or None,
        unknown=tuple(sorted(unknown)),
        places={".".join(key): value.origin for key, value in values.items()},
    )


def _agreed(under_deploy: Cursor, older: Cursor, read: Callable[[Cursor], int | None]) -> Cursor:
    """Whichever of a setting's two spellings is used. Compose refuses two different values."""
    amounts = {read(under_deploy), read(older)}
    if len(amounts) == 2 and all(amounts):
        raise older.error(f"must agree with the value under 'deploy', {under_deploy.value}")
    older_is_off = not (older.unknown or read(older))
    return under_deploy if older.absent or (older_is_off and read(under_deploy)) else older


def _millicores(cpus: Cursor) -> int | None:
    number = cpus.number()
    if number is not None and number > _MAX_CPUS:
        raise cpus.error(f"expected at most {_MAX_CPUS:,} CPUs")
    return None if number is None else math.ceil(round(number * 1000, 6))


def _bytes(size: Cursor) -> int | None:
    text = size.text()
    if text is None or text == "-1":
        return None
    if (amount := parse_size(text)) is None:
        raise size.error(f"{quoted_amount(text)} is not a size; write it as 512m or 2g")
    return amount


def parse_size(text: str) -> int | None:
    """Docker's units are binary, in any case: `512m` is 512 MiB."""
    if (parts := _SIZE.fullmatch(text.strip())) is None:
        return None
    amount = float(parts[1]) * 2 ** (10 * " kmgtp".index((parts[2] or " ").lower()))
    return int(amount) if amount < 2**63 else None


def _quota_millicores(service: Cursor) -> int | None:
    quota, period = service["cpu_quota"], service["cpu_period"]
    if not ((quota.text() or "").isdecimal() and (period.absent or str(period.value).isdecimal())):
        return None
    period_microseconds = period.whole_number() or _DEFAULT_PERIOD_MICROSECONDS
    return math.ceil(1000 * (quota.whole_number() or 0) / period_microseconds)


def _gpu_count(gpus: Cursor, devices: Cursor) -> int | None:
    """None where it takes all of the host's, or a number that cannot be resolved."""
    if gpus.unknown or gpus.value == "all":
        return None
    total = 0
    for device in gpus.items() + [each for each in devices.items() if _is_gpu(each)]:
        count, ids = device["count"], device["device_ids"].items()
        if ids and not count.absent:
            raise count.error("cannot be set together with 'device_ids'")
        if not ids and count.text() in (None, "all", "-1"):
            return None
        total += len(ids) or count.whole_number() or 0
    return total


def _is_gpu(device: Cursor) -> bool:
    return any(each.text() == "gpu" for each in device["capabilities"].items())


def _words(command: Cursor) -> tuple[str, ...]:
    if isinstance(command.raw, str):
        try:
            words = shlex.split(with_defaults(command.raw))
        except ValueError as error:
            raise command.error(f"cannot be split into words: {error}") from error
    else:
        words = [with_defaults(str(word.raw)) for word in command.items()]
    return tuple(word.replace(UNSET, HIDDEN) for word in words)


def _pairs(block: Cursor) -> dict[str, str | Unresolved]:
    """A mapping, or a list of `NAME=value`. A name alone takes its value from the host."""
    pairs: dict[str, str | Unresolved] = {}
    for layer in block.layers():
        if isinstance(layer.value, list):
            split = (with_defaults(str(item.raw)).partition("=") for item in layer.items())
            values = {name: value if equals else UNSET for name, equals, value in split}
        else:
            values = {
                name: UNSET if value.raw is None or value.unknown else value.text() or ""
                for name, value in layer.entries()
            }
        pairs |= {name: Unresolved() if UNSET in text else text for name, text in values.items()}
    return pairs
