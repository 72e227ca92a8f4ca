"""Where a Compose file keeps each setting."""

from collections.abc import Iterator

from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.patch.edits import TEMPLATED, CannotEditError, Edit, Lookup
from tonnage.patch.resize import Resize, Setting
from tonnage.sources.compose.services import parse_size

_BLOCKS = {"request": "reservations", "limit": "limits"}
_OLDER_KEYS = {
    (CPU, "limit"): "cpus",
    (MEMORY, "limit"): "mem_limit",
    (MEMORY, "request"): "mem_reservation",
}


def prepare_compose(resize: Resize, lookup: Lookup) -> Resize:
    """A resize is one resource of the service's one container: its request, and maybe its limit."""
    [container] = resize.workload.template.containers
    request, *limits = resize.settings
    limit = limits[0].new if limits else container.limits.get(request.resource)
    if limit is not None and request.new > limit:
        raise CannotEditError(f"it would reserve more than its {request.resource} limit")
    swap = container.origin.at("memswap_limit")
    if request.resource == MEMORY and limit and limit > (parse_size(str(lookup(swap))) or limit):
        raise CannotEditError("Docker refuses a limit above memswap_limit; raise that first", swap)
    if request.resource == CPU and _needs_older_key(request, container, lookup):
        if not any(each.differs for each in limits):
            raise CannotEditError("a CPU reservation needs all its sizes to be under 'deploy'")
        return Resize(resize.workload, limits)
    return resize


def compose_edits(resize: Resize, lookup: Lookup) -> Iterator[Edit]:
    [container] = resize.workload.template.containers
    for setting in resize.settings:
        if setting.differs:
            yield from _edits(setting, container, lookup)


def _edits(setting: Setting, container: Container, lookup: Lookup) -> Iterator[Edit]:
    resource, written = setting.resource, setting.written
    origin = container.origin_of(f"{setting.part}s", resource)
    if resource in container.unknown:
        raise CannotEditError(TEMPLATED, origin)
    if written is None and setting.old is not None:
        raise CannotEditError("its limit is set with cpu_quota; use cpus instead", container.origin)
    if _needs_older_key(setting, container, lookup):
        origin = container.origin.at(_OLDER_KEYS[resource, setting.part])
    value = _spelled(setting, origin)
    yield Edit(origin, value, written)
    twin = _block(setting, container).at("cpus" if resource == CPU else "memory")
    if twin.path != origin.path and lookup(twin) is not None:
        yield Edit(twin, value)


def _block(setting: Setting, container: Container) -> Origin:
    return container.origin.at("deploy", "resources", _BLOCKS[setting.part])


def _needs_older_key(setting: Setting, container: Container, lookup: Lookup) -> bool:
    """Compose refuses a block under `deploy` that disagrees with an older key, even by silence."""
    is_new = setting.written is None and lookup(_block(setting, container)) is None
    return is_new and _has_older_style(container.origin, lookup)


def _has_older_style(service: Origin, lookup: Lookup) -> bool:
    version = lookup(Origin(service.file, service.document, ("version",)))
    stated = any(lookup(service.at(key)) is not None for key in _OLDER_KEYS.values())
    return stated or str(version).startswith("2")


def _spelled(setting: Setting, origin: Origin) -> str:
    if setting.resource == CPU:
        return f"{setting.new / 1000:.3f}".rstrip("0").rstrip(".")
    # Both cases mean MiB. Compose's own examples use `m` for the older keys.
    like = str(setting.written or ("M" if origin.path[-1] == "memory" else "m"))
    return f"{-(-setting.new // MIB)}{'m' if like.islower() else 'M'}"
