"""An offline capacity planner for container clusters.

Each command is a function of the same name. Only the names in `__all__` are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tonnage.errors import InputError, TonnageError

if TYPE_CHECKING:
    from tonnage.api.audit import audit
    from tonnage.api.backtest import backtest
    from tonnage.api.demo import demo
    from tonnage.api.pack import pack
    from tonnage.api.place import place
    from tonnage.api.plan import plan
    from tonnage.api.probe import probe
    from tonnage.api.profile import profile
    from tonnage.api.recommend import recommend
    from tonnage.api.replay import replay
    from tonnage.api.review import review
    from tonnage.api.simulate import simulate
    from tonnage.api.snapshot import snapshot
    from tonnage.api.verify import verify
    from tonnage.packing.policies import PackChoice
    from tonnage.patch.choice import PatchChoice
    from tonnage.rightsize.history import UsageHistory
    from tonnage.sources.aws.ec2_catalog import AwsCatalog
    from tonnage.sources.cloudwatch.settings import CloudWatch
    from tonnage.sources.ecs.live import EcsCluster
    from tonnage.sources.kubernetes.live import LiveCluster
    from tonnage.sources.prices.azure import AzureCatalog
    from tonnage.sources.prices.gcp import GcpCatalog
    from tonnage.sources.prometheus.settings import Prometheus
    from tonnage.sources.repository.options import Repository
    from tonnage.sources.tables.options import TableFormat

__all__ = [
    "AwsCatalog",
    "AzureCatalog",
    "CloudWatch",
    "EcsCluster",
    "GcpCatalog",
    "InputError",
    "LiveCluster",
    "PackChoice",
    "PatchChoice",
    "Prometheus",
    "Repository",
    "TableFormat",
    "TonnageError",
    "UsageHistory",
    "audit",
    "backtest",
    "demo",
    "pack",
    "place",
    "plan",
    "probe",
    "profile",
    "recommend",
    "replay",
    "review",
    "simulate",
    "snapshot",
    "verify",
]

# Imported on first use, so that `tonnage --help` and `audit` do not wait for Numba or Polars.
_HOMES = {
    "UsageHistory": "rightsize.history",
    "backtest": "api.backtest",
    "recommend": "api.recommend",
    "audit": "api.audit",
    "AwsCatalog": "sources.aws.ec2_catalog",
    "AzureCatalog": "sources.prices.azure",
    "GcpCatalog": "sources.prices.gcp",
    "CloudWatch": "sources.cloudwatch.settings",
    "EcsCluster": "sources.ecs.live",
    "LiveCluster": "sources.kubernetes.live",
    "PatchChoice": "patch.choice",
    "PackChoice": "packing.policies",
    "demo": "api.demo",
    "pack": "api.pack",
    "place": "api.place",
    "plan": "api.plan",
    "Prometheus": "sources.prometheus.settings",
    "Repository": "sources.repository.options",
    "TableFormat": "sources.tables.options",
    "probe": "api.probe",
    "replay": "api.replay",
    "review": "api.review",
    "verify": "api.verify",
    "simulate": "api.simulate",
    "snapshot": "api.snapshot",
    "profile": "api.profile",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tonnage' has no attribute {name!r}")
    return getattr(import_module(f"tonnage.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
