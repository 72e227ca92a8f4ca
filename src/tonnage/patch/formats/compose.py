"""Where a Compose file keeps each setting."""

import re
from collections.abc import Iterator

from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.patch.edits import TEMPLATED, CannotEditError, Edit, Lookup
from tonnage.patch.resize import Resize, Setting
from tonnage.sources.compose.services import parse_size

_ONE_VARIABLE = re.compile(r"\$\{(\w+)(?::?[-?][^}]*\}+|\})|\$(\w+)")


def prepare_compose(resize: Resize, lookup: Lookup) -> Resize:
    """A resize is one resource of the service's one container: its request, and maybe its limit."""
    [container] = resize.workload.template.containers
    request, *limits = resize.settings
    limit = limits[0].new if limits else container.limits.get(request.resource)
    if limit is not None and request.new > limit:
        raise CannotEditError(f"it would reserve more than its {request.resource} limit")
    swap = container.places["memswap_limit"]
    if request.resource == MEMORY and limit and limit > (parse_size(str(lookup(swap))) or limit):
        raise CannotEditError("Docker refuses a limit above memswap_limit; raise that first", swap)
    if request.resource == CPU and "requests.cpu" not in container.places:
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
    key = f"{setting.part}s.{resource}"
    origin = container.places[key]
    value = _spelled(setting, origin)
    if variable := _ONE_VARIABLE.fullmatch(str(lookup(origin))):
        name = variable[1] or variable[2]
        raise CannotEditError(f"the value is templated; set {name}={value}, as in .env", origin)
    if resource in container.unknown:
        raise CannotEditError(TEMPLATED, origin)
    if written is None and setting.old is not None:
        raise CannotEditError("its limit is set with cpu_quota; use cpus instead", container.origin)
    yield _in_own_file(Edit(origin, value, written), container)
    if twin := container.places.get(f"twin.{key}"):
        yield _in_own_file(Edit(twin, value), container)


def _in_own_file(edit: Edit, container: Container) -> Edit:
    """A file that other environments build on is overridden, and not changed."""
    overlay = container.places.get("overlay")
    if overlay is None or overlay.file == edit.origin.file:
        return edit
    return Edit(overlay.at(*edit.origin.path[len(overlay.path) :]), edit.value)


def _spelled(setting: Setting, origin: Origin) -> str:
    if setting.resource == CPU:
        return f"{setting.new / 1000:.3f}".rstrip("0").rstrip(".")
    # Both cases mean MiB. Compose's own examples use `m` for the older keys.
    like = str(setting.written or ("M" if origin.path[-1] == "memory" else "m"))
    return f"{-(-setting.new // MIB)}{'m' if like.islower() else 'M'}"
