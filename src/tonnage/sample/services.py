"""What runs in the sample cluster: an invented web shop."""

from typing import Literal, NamedTuple

Pattern = Literal["daily", "steady", "bursty", "nightly"]


class SampleContainer(NamedTuple):
    """A container: what it requests, and what it typically uses."""

    name: str
    image: str
    cpu: str
    memory: str
    used_cores: float
    used_mib: float
    command: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    cpu_limit: str | None = None
    gpus: int = 0
    #: The most that its threads can use.
    ceiling_cores: float = 64


class SampleWorkload(NamedTuple):
    """One workload of the sample shop."""

    namespace: str
    name: str
    kind: str
    replicas: int
    pattern: Pattern
    processes: tuple[SampleContainer, ...]
    spread_over_zones: bool = False
    one_per_node: bool = False
    priority_class: str | None = None
    #: The autoscaler's CPU target in percent, and its most replicas.
    autoscaling: tuple[int, int] | None = None
    min_available: str | None = None
    has_volume: bool = False


def _app(name: str, cpu: str, memory: str, cores: float, mib: float) -> tuple[SampleContainer]:
    return (SampleContainer(name, f"shop.example/{name}:2.4", cpu, memory, cores, mib),)


_PROXY = SampleContainer("proxy", "shop.example/proxy:1.9", "250m", "256Mi", 0.05, 70)
_NODE = SampleContainer(
    "web", "node:22-slim", "4", "4Gi", 0.55, 620, ("node", "server.js"), ceiling_cores=1
)
_JVM = SampleContainer(
    "search",
    "eclipse-temurin:21-jre",
    "3",
    "8Gi",
    1.1,
    4300,
    ("java", "-Xmx4g", "-jar", "search.jar"),
)
_GO = SampleContainer(
    "payments",
    "shop.example/payments:5.1",
    "1",
    "1Gi",
    0.22,
    210,
    env=(("GOMAXPROCS", "8"),),
    cpu_limit="1",
    ceiling_cores=1,
)
_REDIS = SampleContainer("redis", "redis:7.4", "2", "6Gi", 0.3, 3100, ceiling_cores=1)
_POSTGRES = SampleContainer("postgres", "postgres:17", "2", "12Gi", 0.9, 9000)
_INFERENCE = SampleContainer("model", "shop.example/ranker:0.8", "6", "24Gi", 1.6, 9500, gpus=1)
_TRAINER = SampleContainer("trainer", "shop.example/trainer:0.8", "12", "48Gi", 5, 19000, gpus=1)

SERVICES = (
    SampleWorkload(
        "shop", "storefront", "Deployment", 8, "daily", (_NODE,), spread_over_zones=True
    ),
    SampleWorkload(
        "shop",
        "api",
        "Deployment",
        9,
        "daily",
        (*_app("api", "2", "4Gi", 0.7, 1150), _PROXY),
        spread_over_zones=True,
        autoscaling=(35, 20),
        min_available="60%",
    ),
    SampleWorkload(
        "shop",
        "cart",
        "Deployment",
        4,
        "daily",
        _app("cart", "1", "2Gi", 0.5, 480),
        autoscaling=(70, 8),
    ),
    SampleWorkload(
        "shop", "checkout", "Deployment", 4, "daily", _app("checkout", "2", "3Gi", 0.35, 700)
    ),
    SampleWorkload(
        "shop",
        "payments",
        "Deployment",
        3,
        "daily",
        (_GO,),
        one_per_node=True,
        priority_class="critical",
        min_available="2",
    ),
    SampleWorkload("shop", "search", "Deployment", 4, "daily", (_JVM,), autoscaling=(40, 10)),
    SampleWorkload(
        "shop",
        "catalogue",
        "Deployment",
        6,
        "daily",
        _app("catalogue", "1", "4Gi", 0.3, 1300),
        autoscaling=(30, 16),
    ),
    SampleWorkload(
        "shop", "images", "Deployment", 4, "bursty", _app("images", "2", "6Gi", 0.5, 1100)
    ),
    # It needs more than it requests, so not every recommendation is a cut.
    SampleWorkload(
        "shop", "mailer", "Deployment", 2, "bursty", _app("mailer", "100m", "1Gi", 0.3, 330)
    ),
    SampleWorkload(
        "data",
        "postgres",
        "StatefulSet",
        3,
        "steady",
        (_POSTGRES,),
        one_per_node=True,
        priority_class="critical",
        min_available="2",
        has_volume=True,
    ),
    SampleWorkload("data", "redis", "StatefulSet", 3, "steady", (_REDIS,), one_per_node=True),
    SampleWorkload(
        "data",
        "events",
        "Deployment",
        6,
        "bursty",
        _app("events", "1", "5Gi", 0.25, 950),
        priority_class="batch",
    ),
    SampleWorkload(
        "data",
        "exports",
        "Deployment",
        3,
        "bursty",
        _app("exports", "2", "8Gi", 0.4, 1500),
        priority_class="batch",
    ),
    SampleWorkload(
        "data",
        "reports",
        "CronJob",
        1,
        "nightly",
        _app("reports", "4", "12Gi", 2.6, 5200),
        priority_class="batch",
    ),
    SampleWorkload("ml", "ranker", "Deployment", 2, "daily", (_INFERENCE,)),
    SampleWorkload(
        "ml", "trainer", "StatefulSet", 1, "steady", (_TRAINER,), priority_class="batch"
    ),
    SampleWorkload(
        "platform",
        "ingress",
        "Deployment",
        3,
        "daily",
        _app("ingress", "1", "1Gi", 0.3, 260),
        spread_over_zones=True,
        priority_class="critical",
    ),
    SampleWorkload(
        "platform",
        "logs",
        "DaemonSet",
        0,
        "daily",
        _app("logs", "300m", "512Mi", 0.06, 140),
        priority_class="system-node-critical",
    ),
    SampleWorkload(
        "platform",
        "metrics",
        "DaemonSet",
        0,
        "steady",
        _app("metrics", "100m", "256Mi", 0.02, 60),
        priority_class="system-node-critical",
    ),
)

MIN_REPLICAS = 3
PRIORITY_CLASSES = {"critical": 100_000, "batch": -10}
