"""Advice for one container."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recommendation:
    """A null request means no advice for that resource, and `reason` says why.

    The autoscaler's and the pod's figures are the workload's, repeated for each of its containers.
    """

    workload: str
    container: str
    cpu_request_cores: float | None
    cpu_limit_cores: float | None
    memory_request_bytes: int | None
    memory_limit_bytes: int | None
    reason: str
    current_cpu_request_cores: float | None = None
    current_memory_request_bytes: int | None = None
    current_cpu_limit_cores: float | None = None
    current_memory_limit_bytes: int | None = None

    #: The estimated chance that memory passes the request at least once within the horizon. The
    #: pod then takes room that its node has not set aside, and may be evicted.
    memory_overrun_risk: float | None = None
    #: The same for the limit, at which it is killed. Null where it has none.
    memory_kill_risk: float | None = None
    #: The estimated share of the horizon that CPU spends above the request.
    cpu_overrun_risk: float | None = None

    #: The HPA's or ECS's new target, where 1 is 100%. Apply it together with the request.
    cpu_target_utilisation: float | None = None
    memory_target_utilisation: float | None = None
    current_cpu_target_utilisation: float | None = None
    current_memory_target_utilisation: float | None = None
    #: The most replicas when the autoscaler is replayed over the history, with the advice and
    #: with today's settings.
    peak_replicas: int | None = None
    current_peak_replicas: int | None = None

    #: The new size of an ECS task or of a pod with pod-level resources, where it states one.
    pod_cpu_cores: float | None = None
    pod_memory_bytes: int | None = None
    current_pod_cpu_cores: float | None = None
    current_pod_memory_bytes: int | None = None

    #: Where a request has to equal its limit, what it could be if the two were set apart.
    burstable_cpu_request_cores: float | None = None
    burstable_memory_request_bytes: int | None = None

    #: The least to which overcommit may lower the memory request, for a stated floor or a doubt.
    least_memory_request_bytes: int | None = None

    #: What it is seen to use: CPU at p95 and memory at its peak, or more if the dump shows more.
    used_cpu_cores: float | None = None
    used_memory_bytes: int | None = None

    #: The Terraform resource or CDK construct that sets its sizes.
    address: str | None = None

    #: What to know before applying it, such as that OOM kills cut the history off.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Refusal:
    """Why a workload's recommendations cannot be carried out."""

    workload: str
    reason: str
    #: The containers and resources that it concerns. None for all.
    settings: frozenset[tuple[str, str]] | None = None
