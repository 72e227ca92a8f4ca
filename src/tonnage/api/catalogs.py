"""Turns the `catalog`, `rates` and `discount` arguments into instance types and unit rates."""

import dataclasses
import re

from tonnage.errors import InputError
from tonnage.model.catalog import InstanceType
from tonnage.model.prices import UnitRates, parse_rates
from tonnage.model.result import Skipped
from tonnage.model.units import parse_share
from tonnage.output_files.guard import Output, check_outputs
from tonnage.output_files.kinds import CATALOG
from tonnage.output_files.transaction import write_file
from tonnage.sources.aws.ec2_catalog import AwsCatalog, aws_rows
from tonnage.sources.catalog import as_csv, priced_types, read_catalog
from tonnage.sources.files import PathLike
from tonnage.sources.prices.azure import AzureCatalog, azure_rows
from tonnage.sources.prices.gcp import GcpCatalog, gcp_rows
from tonnage.sources.tables.options import TableFormat

CloudCatalog = AwsCatalog | GcpCatalog | AzureCatalog
#: A table of types, a name such as `"gcp:us-central1"`, or the settings for fetching them.
Catalog = PathLike | CloudCatalog

_NAME = re.compile(r"(aws|gcp|azure)(?::(.*))?")


def catalog_of(
    name: str | None, url: str | None = None, save_to: PathLike | None = None
) -> Catalog | None:
    """`--catalog` with its flags. A file that has a cloud's name is `./aws`."""
    found = _NAME.fullmatch(name or "")
    if found is None:
        if url is not None or save_to is not None:
            flag = "--save-catalog" if url is None else "--catalog-url"
            raise InputError("applies to --catalog aws, gcp:REGION or azure:REGION", flag)
        return name
    cloud, region = found.groups()
    if cloud == "aws":
        return AwsCatalog(region or None, endpoint_url=url, save_to=save_to)
    if not region:
        raise InputError("name the region, as in gcp:us-central1 or azure:eastus", "--catalog")
    return (GcpCatalog if cloud == "gcp" else AzureCatalog)(region, url=url, save_to=save_to)


def unit_rates(rates: str | None, discount: str | float | None) -> UnitRates:
    share = 0.0 if discount is None else parse_share(discount, "--discount")
    if share == 1:
        raise InputError(f"{discount} would make nodes free; write it as 28%", "--discount")
    return dataclasses.replace(parse_rates(rates), discount=share)


def open_catalog(
    catalog: Catalog | None,
    rates: UnitRates,
    skipped: list[Skipped],
    table_format: TableFormat | None,
) -> list[InstanceType]:
    """The types, with the discount of `rates` taken off their on-demand prices."""
    source = catalog_of(catalog) if isinstance(catalog, str) else catalog
    if not source:
        return []
    if isinstance(source, CloudCatalog):
        types = _fetched(source, skipped)
    else:
        types = read_catalog(source, skipped, table_format)
    return [each.discounted(rates.discount) for each in types]


def _fetched(source: CloudCatalog, skipped: list[Skipped]) -> list[InstanceType]:
    check_outputs([Output(source.save_to, CATALOG, "--save-catalog")])
    if isinstance(source, AwsCatalog):
        cloud, rows = "aws", aws_rows(source, skipped)
    elif isinstance(source, GcpCatalog):
        cloud, rows = "gcp", gcp_rows(source, skipped)
    else:
        cloud, rows = "azure", azure_rows(source, skipped)
    rows.sort(key=lambda row: row["name"])
    types = priced_types(rows, f"{cloud}:{source.region or ''}".rstrip(":"), skipped)
    if source.save_to is not None:
        write_file(source.save_to, CATALOG, as_csv(rows))
    return types
