"""Azure's VM sizes and Linux prices, from Vantage's `instances.json`.

Azure's own Retail Prices API has no CPUs or memory, and the API that has them needs a subscription.
"""

import re
from dataclasses import KW_ONLY, dataclass, field

import msgspec

from tonnage.errors import InputError
from tonnage.model.node_labels import AZURE_NAME
from tonnage.model.result import Skipped
from tonnage.model.wording import counted, some
from tonnage.sources.catalog import CatalogRow, gpu_columns
from tonnage.sources.files import PathLike
from tonnage.sources.prices.download import download
from tonnage.sources.prices.regions import check_region

PRICE_LIST = "https://instances.vantage.sh/azure/instances.json"

#: AKS takes no smaller size.
_LEAST_VCPUS = 2
#: As in `2X V100`, `8x 80GB A100 (NVlink)` and `1/8th MI25 (2GB VRAM)`.
_GPUS = re.compile(
    r"(?P<cards>[1-9]\d*)(/(?P<parts>[1-9]\d*))?.*?"
    r"\b(?P<model>[kpmtalh]\d{1,3}s?|v\d00|g?b\d00|mi\d+x?|v620|v710)\b"
)
_AMD_MODELS = ("mi", "v620", "v710")


@dataclass(frozen=True)
class AzureCatalog:
    """The VM sizes of an Azure region, with Linux prices. Pass it as `catalog`."""

    region: str
    _: KW_ONLY
    #: Another address of the same price list.
    url: str | None = field(default=None, repr=False)
    #: Also keep the catalogue as a CSV file, which can be passed as `catalog` later.
    save_to: PathLike | None = None


class _Prices(msgspec.Struct):
    ondemand: float | None = None
    spot_min: float | None = None


class _Offers(msgspec.Struct):
    linux: _Prices | None = None


class _Size(msgspec.Struct):
    pretty_name: str
    vcpu: float
    #: In GiB.
    memory: float
    #: `Standard D4s v5`. It is absent for a size that Azure's API does not describe.
    pretty_name_azure: str = ""
    #: Below `vcpu` for a size with constrained cores.
    vcpus_available: float = 0
    gpus: str | float | None = msgspec.field(name="GPU", default=None)
    #: Both are keyed by slugs such as `us-east`. `regions` gives `East US` for that.
    pricing: dict[str, _Offers] | None = None
    regions: dict[str, str] | None = None

    @property
    def name(self) -> str:
        return "_".join((self.pretty_name_azure or f"Standard {self.pretty_name}").split())


def azure_rows(settings: AzureCatalog, skipped: list[Skipped]) -> list[CatalogRow]:
    source, region = f"azure:{settings.region}", _region_name(settings.region)
    body = download(settings.url or PRICE_LIST, source)
    try:
        sizes = msgspec.json.decode(body, type=list[_Size], strict=False)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError("the answer is not Vantage's instances.json for Azure", source) from error
    shown = {slug: name for size in sizes for slug, name in (size.regions or {}).items()}
    slugs = {_region_name(name): slug for slug, name in shown.items()}
    check_region(region, slugs, source)
    rows, unknown = {}, []
    for size in sizes:
        prices = (size.pricing or {}).get(slugs[region], _Offers()).linux
        if prices is None or size.vcpu < _LEAST_VCPUS:
            continue
        if row := _row(size, prices):
            rows[size.name] = row
        else:
            unknown.append(size.name)
    if unknown:
        reason = f"{counted(len(unknown), 'type')} with unknown hardware: {some(unknown)}"
        skipped.append(Skipped(source, reason))
    return list(rows.values())


def _region_name(shown: str) -> str:
    return shown.lower().replace(" ", "")


def _row(size: _Size, prices: _Prices) -> CatalogRow | None:
    named, gpus = AZURE_NAME.fullmatch(size.name), _GPUS.match(str(size.gpus).lower())
    # Every size of the N family has an accelerator.
    if named is None or (named["family"] == "N" and gpus is None):
        return None
    model, cards = "", 0.0
    if gpus:
        model, cards = gpus["model"], int(gpus["cards"]) / int(gpus["parts"] or 1)
    return {
        "name": size.name,
        "vcpu": int(named["active"] or 0) or size.vcpus_available or size.vcpu,
        "memory_mib": round(size.memory * 1024),
        "arch": "arm64" if "p" in named["features"] else "amd64",
        **gpu_columns(model, cards, "amd" if model.startswith(_AMD_MODELS) else "nvidia"),
        "usd_per_hour": prices.ondemand,
        "spot_usd_per_hour": prices.spot_min or None,
    }
