"""One Compose service as a workload, in either spelling of its sizes."""

import math
import re
import shlex
from collections.abc import Callable

from tonnage.model.container import Container, Unresolved, WrittenResources
from tonnage.model.origin import Origin
from tonnage.model.pod import PodSpec
from tonnage.model.quantity import Written, quoted_amount
from tonnage.model.resources import CPU, MEMORY, NVIDIA_GPU
from tonnage.model.runtimes.commands import HIDDEN
from tonnage.model.workload import MAX_REPLICAS, Workload, tonnage_annotations
from tonnage.sources.compose.mounts import config_mounts
from tonnage.sources.compose.variables import UNSET
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.documents.yaml_tree import RESET

_SIZE = re.compile(r"([0-9]{1,16}(?:\.[0-9]+)?) ?(?:([kmgtp])i?)?b?", re.IGNORECASE)
_DEFAULT_PERIOD_MICROSECONDS = 100_000
_MAX_CPUS = 1_000_000
#: Each size's keys under `deploy.resources`, and its older key if it has one.
_SPELLINGS = {
    ("requests", CPU): ("reservations", "cpus", None),
    ("requests", MEMORY): ("reservations", "memory", "mem_reservation"),
    ("limits", CPU): ("limits", "cpus", "cpus"),
    ("limits", MEMORY): ("limits", "memory", "mem_limit"),
}
_NO_BASE = "the service that it extends could not be read"


def service_workload(project: str, name: str, service: Cursor, root: Cursor) -> Workload:
    """`service` and `root` come from `Merger.project`."""
    if not isinstance(service.value, dict):
        raise service.error("expected a mapping")
    deploy = service["deploy"]
    count = _agreed(deploy["replicas"], service["scale"], lambda n: n.whole_number(MAX_REPLICAS))
    replicas = count.whole_number(MAX_REPLICAS)
    pairs = _pairs(service["labels"]) | _pairs(deploy["labels"])
    labels = {key: value for key, value in pairs.items() if isinstance(value, str)}
    return Workload(
        "Service",
        name,
        project,
        PodSpec((_container(name, service, root),), priority=0, origin=service.origin),
        replicas=1 if replicas is None else replicas,
        annotations=tonnage_annotations(labels),
        own_labels=labels,
        platform="compose",
        origin=service.origin,
        blind_spots=dict.fromkeys((CPU, MEMORY), _NO_BASE) if service.raw.lacks_base else {},
    )


def _container(name: str, service: Cursor, root: Cursor) -> Container:
    resources = service["deploy"]["resources"]
    values = {
        key: _agreed(resources[block][field], service[older], _reader(key[1]))
        if older
        else resources[block][field]
        for key, (block, field, older) in _SPELLINGS.items()
    }
    amounts: dict[str, dict[str, int]] = {"requests": {}, "limits": {}}
    written: dict[str, dict[str, Written]] = {"requests": {}, "limits": {}}
    for (block, resource), value in values.items():
        # Zero means no limit.
        if amount := _reader(resource)(value):
            amounts[block][resource], written[block][resource] = amount, value.value
    unknown = {resource for (_, resource), value in values.items() if value.unknown}
    if quota := _quota_millicores(service):
        amounts["limits"].setdefault(CPU, quota)
    if (gpus := _gpu_count(service["gpus"], resources["reservations"]["devices"])) is None:
        unknown.add(NVIDIA_GPU)
    elif gpus:
        amounts["requests"][NVIDIA_GPU] = amounts["limits"][NVIDIA_GPU] = gpus
    image = service["image"]
    return Container(
        name,
        amounts["requests"],
        amounts["limits"],
        image=image.raw.content.replace(UNSET, "?") if image.unknown else image.text() or "",
        command=_words(service["entrypoint"]),
        args=_words(service["command"]),
        env=_pairs(service["environment"]),
        has_hidden_env=not service["env_file"].absent,
        written=WrittenResources(written["requests"], written["limits"]),
        origin=service.origin,
        cpu_shares=service["cpu_shares"].whole_number() or None,
        unknown=tuple(sorted(unknown)),
        places=_places(service, values, root),
        config_mounts=config_mounts(service, root["configs"]),
    )


def _places(
    service: Cursor, values: dict[tuple[str, str], Cursor], root: Cursor
) -> dict[str, Origin]:
    """Where each size is written, or where a new one would take effect.

    Compose refuses a block under `deploy` that disagrees with an older key, even by silence. So a
    service in the older style has no place for a CPU reservation.
    """
    resources = service["deploy"]["resources"]
    has_older_keys = any(not service[older].absent for *_, older in _SPELLINGS.values() if older)
    is_older = has_older_keys or (root["version"].text() or "").startswith("2")
    places = {"memswap_limit": service["memswap_limit"].origin}
    for key, (block, field, older) in _SPELLINGS.items():
        name, value, twin = ".".join(key), values[key], resources[block][field]
        paths = [("deploy", "resources", block, field), *([(older,)] if older else [])]
        if not value.absent:
            places[name] = value.origin
            if not (twin.absent or twin.origin == value.origin):
                places[f"twin.{name}"] = twin.origin
            continue
        if new := paths[1:] if is_older and resources[block].absent else paths:
            places[name] = service.origin.at(*new[0])
        # A value that is added to a base would reach this service too.
        inherited = (base.at(*path) for base in service.raw.bases for path in paths)
        places |= {f"inherited.{index}.{name}": each for index, each in enumerate(inherited)}
    return places


def _reader(resource: str) -> Callable[[Cursor], int | None]:
    return _millicores if resource == CPU else _bytes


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
    if command.absent or isinstance(command.value, list):
        words = [str(word.raw.content) for word in command.items()]
    else:
        try:
            words = shlex.split(command.raw.content if command.unknown else command.text() or "")
        except ValueError as error:
            raise command.error(f"cannot be split into words: {error}") from error
    return tuple(word.replace(UNSET, HIDDEN) for word in words)


def _pairs(block: Cursor) -> dict[str, str | Unresolved]:
    """A name with no value takes one from the host."""
    return {
        name: Unresolved() if value.unknown or value.raw.content is None else value.text() or ""
        for name, value in block.entries()
        if value.raw.tag != RESET
    }
