"""The most CPUs that a container's threads can use, and the ways in which a rule says so."""

import math
from dataclasses import dataclass
from typing import Literal

from tonnage.model.container import Container
from tonnage.model.resources import CPU
from tonnage.model.runtimes.commands import CPU_LIMIT, CPU_REQUEST, HOST_CPUS
from tonnage.model.runtimes.launch import Launch

#: `high` rests on a setting in the manifest. `medium` rests on a runtime's habit or default, which
#: worker threads, native code or a file in the image can overturn.
Confidence = Literal["stated", "measured", "high", "medium", "unknown"]

#: What the number of threads follows: a number, the container's CPU setting, or the host's CPUs.
Sizing = Literal["fixed", "cpu-setting", "host", "unknown"]


@dataclass(frozen=True)
class Ceiling:
    """How many CPUs a container's threads can keep busy, and on what evidence."""

    runtime: str | None = None
    #: The most CPUs that its threads can keep busy, whatever its CPU limit. None where that is
    #: unknown or unbounded, and where the threads follow the CPU setting.
    usable_cpus: float | None = None
    #: How many threads and processes run at once under load.
    busy_threads: int | None = None
    sizing: Sizing = "unknown"
    confidence: Confidence = "unknown"
    evidence: str = "neither the image nor the command shows the runtime"
    #: The variable or flag that sets the number of threads.
    knob: str | None = None


UNKNOWN = Ceiling()


@dataclass(frozen=True)
class RuntimeProcess:
    """A container's main process, as a runtime's rule is given it."""

    runtime: str
    container: Container
    launch: Launch
    #: False on ECS, where the quota is on the task's cgroup and the container's shows none.
    sees_quota: bool

    def setting(self, name: str) -> str | None:
        """The value of a flag or variable."""
        if name.startswith("-"):
            return self.launch.flags.get(name)
        return self.launch.variables.get(name) or None

    def configured(self, *names: str, caps: bool = True) -> Ceiling | None:
        """The answer from the first of these settings that is set.

        Without `caps`, the setting sizes thread pools but other threads can run beside them.
        """
        for name in names:
            if (value := self.setting(name)) is not None:
                return self._from_setting(name, value, caps)
        return None

    def fixed(
        self, threads: int, confidence: Confidence, evidence: str, knob: str | None = None
    ) -> Ceiling:
        return Ceiling(self.runtime, float(threads), threads, "fixed", confidence, evidence, knob)

    def follows_host(self, evidence: str, knob: str | None) -> Ceiling:
        return Ceiling(self.runtime, None, None, "host", "medium", evidence, knob)

    def follows_quota(self, subject: str, knob: str | None) -> Ceiling:
        if not self.sees_quota:
            return self.follows_host(f"{subject} cannot see an ECS task's CPU limit", knob)
        evidence = f"{subject} sizes its threads by the CPU limit"
        return Ceiling(self.runtime, None, None, "cpu-setting", "medium", evidence, knob)

    def unknown(self, evidence: str) -> Ceiling:
        return Ceiling(self.runtime, evidence=evidence)

    def _from_setting(self, name: str, value: str, caps: bool) -> Ceiling:
        if value in (CPU_LIMIT, CPU_REQUEST):
            return self._from_cpu_setting(name, value)
        if value in (HOST_CPUS, "max", "auto"):
            return self.follows_host(f"{name} is {value}, which counts the host's CPUs", name)
        if not value.isdecimal() or int(value) == 0:
            return self.unknown(f"{name} is known only when the container starts")
        usable = float(value) if caps else None
        return Ceiling(self.runtime, usable, int(value), "fixed", "high", f"{name}={value}", name)

    def _from_cpu_setting(self, name: str, value: str) -> Ceiling:
        amounts = self.container.limits if value == CPU_LIMIT else self.container.requests
        if value == CPU_LIMIT and not amounts.get(CPU):
            evidence = f"{name} copies limits.cpu, which is the node's size when there is no limit"
            return self.follows_host(evidence, name)
        threads = math.ceil(amounts.get(CPU, 0) / 1000) or None
        evidence = f"{name} copies {value[2:-1]}"
        return Ceiling(self.runtime, None, threads, "cpu-setting", "high", evidence, name)
