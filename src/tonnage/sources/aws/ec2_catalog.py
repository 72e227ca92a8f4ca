"""EC2's instance types and Linux prices, with what EKS leaves of each for pods."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import Any

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.allocatable import allocatable_mib, allocatable_millicores
from tonnage.model.result import Skipped
from tonnage.model.wording import counted, some
from tonnage.sources.aws.client import aws_client, aws_errors, is_access_denied
from tonnage.sources.catalog import CatalogRow
from tonnage.sources.files import PathLike

_PAGE_SIZE = 100
#: The Pricing API answers for every commercial region from here.
_PRICING_REGION = "us-east-1"
_ON_DEMAND_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "licenseModel": "No License required",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}


@dataclass(frozen=True)
class AwsCatalog:
    """The EC2 instance types of a region, with Linux prices. Pass it as `catalog`.

    Credentials, and the region and endpoint unless given here, come from where the AWS CLI takes
    them: AWS_PROFILE, AWS_REGION, AWS_ENDPOINT_URL and ~/.aws.
    """

    region: str | None = None
    _: KW_ONLY
    endpoint_url: str | None = field(default=None, repr=False)
    #: Also keep the catalogue as a CSV file, which can be passed as `catalog` later.
    save_to: PathLike | None = None


def aws_rows(settings: AwsCatalog, skipped: list[Skipped]) -> list[CatalogRow]:
    ec2 = aws_client("ec2", settings.region, settings.endpoint_url)
    if ec2.meta.partition != "aws":
        cause = "prices are fetched only for the commercial regions; pass a CSV file"
        raise InputError(cause, f"aws:{ec2.meta.region_name}")
    pricing = aws_client("pricing", _PRICING_REGION, settings.endpoint_url)
    return catalog_rows(ec2, pricing, skipped)


def catalog_rows(ec2: Any, pricing: Any, skipped: list[Skipped]) -> list[CatalogRow]:
    """The priced types, by name, with the columns of a catalogue file."""
    region = ec2.meta.region_name
    source = f"aws:{region}"
    with aws_errors(source), progress.task(f"Reading the EC2 types and prices of {region}"):
        pages = ec2.get_paginator("describe_instance_types").paginate(MaxResults=_PAGE_SIZE)
        described = {e["InstanceType"]: e for page in pages for e in page["InstanceTypes"]}
        prices = _prices(pricing, region, source)
    usable = sorted(name for name in described if name in prices and _arch(described[name]))
    if not usable:
        raise InputError("AWS gave no instance type with an on-demand Linux price", source)
    if others := sorted(described.keys() - set(usable)):
        reason = f"{counted(len(others), 'type')} without an on-demand Linux price: {some(others)}"
        skipped.append(Skipped(source, reason))
    with aws_errors(source), progress.task(f"Reading the spot prices of {region}"):
        spot = _spot_prices(ec2, source, skipped)
    return [
        type_row(described[name])
        | {"usd_per_hour": prices[name], "spot_usd_per_hour": spot.get(name)}
        for name in usable
    ]


def type_row(described: dict[str, Any]) -> CatalogRow:
    vcpus, memory_mib = described["VCpuInfo"]["DefaultVCpus"], described["MemoryInfo"]["SizeInMiB"]
    arch, network = _arch(described), described["NetworkInfo"]
    # The VPC CNI uses only the default card, and keeps one address of each interface.
    cards = {each["NetworkCardIndex"]: each for each in network.get("NetworkCards", ())}
    card = cards.get(network.get("DefaultNetworkCardIndex", 0), network)
    interfaces = card["MaximumNetworkInterfaces"]
    max_pods = interfaces * (network["Ipv4AddressesPerInterface"] - 1) + 2
    gpu = (described.get("GpuInfo", {}).get("Gpus") or [{}])[0]
    return {
        "name": described["InstanceType"],
        "vcpu": vcpus,
        "memory_mib": memory_mib,
        "arch": arch,
        "gpus": gpu.get("Count", 0),
        "gpu_vendor": gpu.get("Manufacturer", "").lower(),
        "gpu_name": gpu.get("Name", "").lower().replace(" ", "-"),
        "network_interfaces": interfaces,
        "max_pods": max_pods,
        "allocatable_cpu": allocatable_millicores(vcpus) / 1000,
        "allocatable_memory": allocatable_mib(memory_mib, max_pods, arch) * 2**20,
    }


def _arch(described: dict[str, Any]) -> str | None:
    """None for a Mac."""
    supported = described["ProcessorInfo"]["SupportedArchitectures"]
    return next((_ARCHITECTURES[each] for each in supported if each in _ARCHITECTURES), None)


def _prices(pricing: Any, region: str, source: str) -> dict[str, float]:
    """Where several products match a type, the dearest counts."""
    wanted = {"regionCode": region, **_ON_DEMAND_LINUX}
    pages = pricing.get_paginator("get_products").paginate(
        ServiceCode="AmazonEC2",
        Filters=[{"Type": "TERM_MATCH", "Field": key, "Value": v} for key, v in wanted.items()],
        MaxResults=_PAGE_SIZE,
    )
    prices: dict[str, float] = {}
    for text in (text for page in pages for text in page["PriceList"]):
        try:
            for name, price in _hourly_prices(json.loads(text)):
                prices[name] = max(price, prices.get(name, 0))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"a price cannot be read: {text[:80]!r}", source) from error
    return prices


def _hourly_prices(product: dict[str, Any]) -> Iterator[tuple[str, float]]:
    name = product["product"]["attributes"].get("instanceType")
    for term in product["terms"].get("OnDemand", {}).values():
        for dimension in term["priceDimensions"].values():
            price = float(dimension["pricePerUnit"].get("USD", 0))
            if name and dimension["unit"] == "Hrs" and 0 < price < math.inf:
                yield name, price


def _spot_prices(ec2: Any, source: str, skipped: list[Skipped]) -> dict[str, float]:
    """Today's, as the mean over the zones. They are optional, and need an action of their own."""
    pages = ec2.get_paginator("describe_spot_price_history").paginate(
        ProductDescriptions=["Linux/UNIX"], StartTime=datetime.now(UTC)
    )
    try:
        history = [entry for page in pages for entry in page["SpotPriceHistory"]]
    except ec2.exceptions.ClientError as error:
        if not is_access_denied(error):
            raise
        skipped.append(Skipped(source, "spot prices; allow ec2:DescribeSpotPriceHistory"))
        return {}
    by_zone: dict[str, dict[str, float]] = defaultdict(dict)
    for entry in sorted(history, key=lambda entry: entry["Timestamp"]):
        by_zone[entry["InstanceType"]][entry["AvailabilityZone"]] = float(entry["SpotPrice"])
    return {name: round(statistics.fmean(zones.values()), 6) for name, zones in by_zone.items()}
