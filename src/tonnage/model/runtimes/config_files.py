"""The files that set a server's threads, which a mount can put in place of the image's own."""

import functools
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple


class ConfigFile(NamedTuple):
    #: Where the official image has it. Each file in a `.d` folder counts.
    path: PurePosixPath
    directive: re.Pattern[str]
    #: What a file without the directive means. Empty where another file may have it.
    default: str = ""


CONFIG_FILES = {
    "nginx": ConfigFile(
        PurePosixPath("/etc/nginx/nginx.conf"),
        re.compile(r"""^[^#\n]*\bworker_processes\s+["']?([^\s;"']+)""", re.MULTILINE),
        "1",
    ),
    "haproxy": ConfigFile(
        PurePosixPath("/usr/local/etc/haproxy/haproxy.cfg"),
        re.compile(r"^[ \t]*nbthread[ \t]+(\S+)", re.MULTILINE),
        "auto",
    ),
    "php-fpm": ConfigFile(
        PurePosixPath("/usr/local/etc/php-fpm.d"),
        re.compile(r"^[ \t]*pm\.max_children[ \t]*=[ \t]*(\S+)", re.MULTILINE),
    ),
}


def _replaces(mount: str, config: ConfigFile) -> bool:
    """Whether a mount at this path hides the file, or adds one to its folder."""
    path = PurePosixPath(mount)
    return config.path.is_relative_to(path) or path.parent == config.path


@functools.lru_cache(maxsize=4096)
def is_config_mount(mount: str) -> bool:
    return mount.startswith(("/etc/", "/usr/")) and any(
        _replaces(mount, each) for each in CONFIG_FILES.values()
    )


def mounted_threads(program: str, mounts: Mapping[str, str | None]) -> str | None:
    """None where the image's own file applies, and empty where the mounted one is not known."""
    config = CONFIG_FILES.get(program)
    paths = [each for each in mounts if config and _replaces(each, config)]
    if config is None or not paths:
        return None
    # The deepest mount hides the others, and of a folder's files the last one wins.
    text = mounts[max(paths, key=lambda each: (each.rstrip("/").count("/"), each))]
    return "" if text is None else [config.default, *config.directive.findall(text)][-1]
