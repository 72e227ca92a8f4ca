"""The memory that a runtime has been told it may fill."""

import string
from typing import NamedTuple

from tonnage.model.container import Container
from tonnage.model.resources import MIB
from tonnage.model.runtimes import settings
from tonnage.model.runtimes.commands import HIDDEN, image_program
from tonnage.model.runtimes.launch import Launch, launch_of


class MemorySettings(NamedTuple):
    """A runtime's heap and cache sizes, in bytes. None where they are not set or not shown."""

    #: The largest heap of a JVM or Node.js process.
    heap: int | None
    #: Whether a flag sets that from a value which is known only when the container starts.
    heap_is_hidden: bool
    #: The share of its memory limit that a JVM takes as heap, if it is stated.
    heap_percent: float | None
    #: Other sizes that it may reach before it frees anything, by the setting's name.
    allowances: dict[str, int]
    #: Whether the image is a JVM's, even if the command is a script that does not show it.
    has_jvm_image: bool
    #: Whether it fills a cache, or collects garbage, up to a size that is not shown.
    cache_is_hidden: bool

    def heap_under(self, limit_bytes: int) -> int:
        """How large its flags let the heap grow under this memory limit. 0 if they do not say."""
        if self.heap or self.heap_is_hidden:
            return self.heap or 0
        by_percent = int(limit_bytes * (self.heap_percent or 0) / 100)
        return max(by_percent, self.allowances.get("-Xms", 0))


def memory_settings(container: Container) -> MemorySettings:
    launch = launch_of(container)
    flags, maxmemory = launch.flags, launch.flags.get(settings.REDIS_MEMORY, "")
    percent = flags.get(settings.JVM_HEAP_PERCENT, "")
    megabytes = flags.get(settings.MEMCACHED_MEMORY, "")
    allowances = {
        "-Xms": _bytes(flags.get(settings.JVM_INITIAL_HEAP, "")),
        "GOMEMLIMIT": _bytes(launch.variables.get(settings.GO_MEMORY, "")),
        # To Redis, 1gb is binary and 1g is decimal.
        "maxmemory": _bytes(maxmemory, 1024 if maxmemory.lower().endswith("b") else 1000),
        "cache": _bytes(megabytes + "m" if megabytes.isdecimal() else megabytes),
    }
    is_redis = launch.program in ("redis", "valkey")
    has_settings_elsewhere = settings.OWN_CACHE in flags or (is_redis and container.has_hidden_env)
    sizes = maxmemory, megabytes, launch.variables.get(settings.GO_MEMORY, "")
    return MemorySettings(
        _heap(launch),
        HIDDEN in (flags.get(settings.JVM_HEAP), flags.get(settings.NODE_HEAP)),
        float(percent) if percent[:1].isdecimal() else None,
        {name: size for name, size in allowances.items() if size},
        image_program(container.image) == "java",
        HIDDEN in sizes or (has_settings_elsewhere and not (maxmemory or megabytes)),
    )


def _heap(launch: Launch) -> int | None:
    node_mib = launch.flags.get(settings.NODE_HEAP, "")
    node_heap = int(node_mib) * MIB if node_mib.isdecimal() else None
    return _bytes(launch.flags.get(settings.JVM_HEAP, "")) or node_heap or None


def _bytes(size: str, base: int = 1024) -> int | None:
    number = size.rstrip(string.ascii_letters)
    if not number.isdecimal():
        return None
    unit = size.removeprefix(number)[:1].lower() or "b"
    return int(int(number) * base ** "bkmgt".index(unit))
