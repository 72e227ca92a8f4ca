"""Compute Engine's machine types and Linux prices, from Cyclenerd's `pricing.yml`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import msgspec
import yaml

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.model.wording import counted, some
from tonnage.sources.catalog import CatalogRow, gpu_columns
from tonnage.sources.documents.yaml_tree import YamlParser
from tonnage.sources.files import PathLike
from tonnage.sources.prices.download import download
from tonnage.sources.prices.regions import check_region

PRICE_LIST = (
    "https://raw.githubusercontent.com/Cyclenerd/google-cloud-pricing-cost-calculator"
    "/master/pricing.yml"
)

_ARM_SERIES = ("t2a", "c4a", "n4a", "a4x")
#: The list gives these their share of a CPU, but the kubelet sees two.
_SHARED_CORE = ("e2-micro", "e2-small", "e2-medium")
#: GKE runs on neither of the first two. The list's custom types are examples.
_NOT_FOR_GKE = ("f1-", "g1-", "custom-")
#: Any other key of a machine is the model of its GPUs.
_PLAIN_KEYS = {"cpu", "ram", "cost", "local-ssd", "type"}


@dataclass(frozen=True)
class GcpCatalog:
    """The machine types of a Google Cloud region, with Linux prices. Pass it as `catalog`."""

    region: str
    _: KW_ONLY
    #: Another address of the same price list.
    url: str | None = field(default=None, repr=False)
    #: Also keep the catalogue as a CSV file, which can be passed as `catalog` later.
    save_to: PathLike | None = None


class _Prices(msgspec.Struct):
    hour: float = 0
    hour_spot: float = 0


class _Machine(msgspec.Struct):
    cpu: float
    #: In GiB.
    ram: float
    cost: dict[str, _Prices] = {}


class _Compute(msgspec.Struct):
    instance: dict[str, dict[str, Any]]


class _PriceList(msgspec.Struct):
    compute: _Compute


def gcp_rows(settings: GcpCatalog, skipped: list[Skipped]) -> list[CatalogRow]:
    source = f"gcp:{settings.region}"
    body = download(settings.url or PRICE_LIST, source)
    try:
        entries = msgspec.convert(yaml.load(body, YamlParser), _PriceList).compute.instance
        machines = msgspec.convert(entries, dict[str, _Machine], strict=False)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise InputError("the answer is not Cyclenerd's pricing.yml", source) from error
    check_region(settings.region, {key for each in machines.values() for key in each.cost}, source)
    rows, unknown = [], []
    for name, machine in machines.items():
        prices = machine.cost.get(settings.region)
        if prices is None or name.startswith(_NOT_FOR_GKE):
            continue
        cards = [(key, value) for key, value in entries[name].items() if key not in _PLAIN_KEYS]
        if cards[1:] or any(not isinstance(count, int | float) for _, count in cards):
            unknown.append(name)
            continue
        rows.append(
            {
                "name": name,
                "vcpu": 2 if name in _SHARED_CORE else machine.cpu,
                "memory_mib": round(machine.ram * 1024),
                "arch": "arm64" if name.partition("-")[0] in _ARM_SERIES else "amd64",
                **gpu_columns(*cards[0] if cards else ("", 0)),
                "usd_per_hour": prices.hour,
                "spot_usd_per_hour": prices.hour_spot or None,
            }
        )
    if unknown:
        reason = f"{counted(len(unknown), 'type')} with unknown hardware: {some(unknown)}"
        skipped.append(Skipped(source, reason))
    return rows
