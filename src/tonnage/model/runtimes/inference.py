"""Picks the rule of a container's runtime, unless its owner has stated the answer."""

import math
from collections.abc import Callable
from dataclasses import replace

from tonnage.model.container import Container
from tonnage.model.runtimes import rules, settings
from tonnage.model.runtimes.ceiling import UNKNOWN, Ceiling, RuntimeProcess
from tonnage.model.runtimes.commands import OTHER, SHELL_LOOP
from tonnage.model.runtimes.launch import Launch, launch_of
from tonnage.model.workload import Workload

#: Each applies to the first main container. `tonnage/runtime.NAME` is for the container NAME.
RUNTIME_ANNOTATION = "tonnage/runtime"
USABLE_CPUS_ANNOTATION = "tonnage/usable-cpus"
UNBOUNDED = "unbounded"
MAX_STATED_CPUS = 10_000

RUNTIMES: dict[str, Callable[[RuntimeProcess], Ceiling]] = {
    "node": rules.node,
    "pm2": rules.pm2,
    "python": rules.python,
    "gunicorn": rules.gunicorn,
    "uvicorn": rules.uvicorn,
    "celery": rules.celery,
    "ruby": rules.ruby,
    "sidekiq": rules.ruby,
    "puma": rules.puma,
    "php-fpm": rules.php_fpm,
    "go": rules.go,
    "go-1.25": rules.go,
    "java": rules.jvm,
    "jruby": rules.jvm,
    "dotnet": rules.dotnet,
    "tokio": rules.rust,
    "rayon": rules.rust,
    "nginx": rules.nginx,
    "envoy": rules.envoy,
    "redis": rules.redis,
    "valkey": rules.redis,
    "pgbouncer": rules.pgbouncer,
    "haproxy": rules.haproxy,
    "openmp": rules.openmp,
    "openblas": rules.openmp,
    "mkl": rules.openmp,
    "pytorch": rules.openmp,
    "torchrun": rules.torchrun,
    "joblib": rules.joblib,
    SHELL_LOOP: rules.shell_loop,
}


def thread_ceiling(container: Container, workload: Workload | None = None) -> Ceiling:
    """`workload` gives the platform and the annotations. One that is not valid is ignored."""
    launch = launch_of(container)
    stated_runtime = _annotation(RUNTIME_ANNOTATION, container, workload)
    runtime = stated_runtime if stated_runtime in RUNTIMES else _runtime(launch, container)
    ceiling = UNKNOWN
    if runtime is not None:
        sees_quota = workload is None or workload.platform != "ecs"
        ceiling = RUNTIMES[runtime](RuntimeProcess(runtime, container, launch, sees_quota))
    usable = parse_usable_cpus(_annotation(USABLE_CPUS_ANNOTATION, container, workload) or "")
    if usable is None:
        return ceiling
    if math.isinf(usable):
        return Ceiling(runtime, confidence="stated", evidence="stated to have no ceiling")
    evidence = f"stated to use at most {usable:g}"
    stated = Ceiling(runtime, usable, math.ceil(usable), "fixed", "stated", evidence)
    return replace(stated, knob=ceiling.knob)


def parse_usable_cpus(text: str) -> float | None:
    """Infinity for `unbounded`, and None for anything that is not a number of CPUs."""
    if text == UNBOUNDED:
        return math.inf
    try:
        cpus = float(text)
    except ValueError:
        return None
    return cpus if 0 < cpus <= MAX_STATED_CPUS else None


def _runtime(launch: Launch, container: Container) -> str | None:
    if launch.program == "python" and "torch" in container.image:
        return "pytorch"
    if launch.program != OTHER:
        return launch.program
    if launch.flags.keys() & settings.JVM_FLAGS:
        return "java"
    by_variable = settings.RUNTIME_VARIABLES
    return next((by_variable[name] for name in by_variable if name in launch.variables), None)


def _annotation(key: str, container: Container, workload: Workload | None) -> str | None:
    if workload is None or not workload.annotations:
        return None
    if (own := workload.annotations.get(f"{key}.{container.name}")) is not None:
        return own
    mains = (each.name for each in workload.template.containers if each.role == "main")
    return workload.annotations.get(key) if container.name == next(mains, None) else None
