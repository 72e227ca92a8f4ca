"""Turns the `catalog` argument into instance types."""

import dataclasses

from tonnage.errors import InputError
from tonnage.model.catalog import InstanceType
from tonnage.model.result import Skipped
from tonnage.sources.aws.ec2_catalog import AwsCatalog, fetch_catalog, named_catalog
from tonnage.sources.catalog import read_catalog
from tonnage.sources.files import PathLike
from tonnage.sources.tables.options import TableFormat

#: A table of types, `"aws"`, `"aws:REGION"`, or the settings for fetching them from AWS.
Catalog = PathLike | AwsCatalog


def saving_to(catalog: str | None, path: PathLike | None) -> Catalog | None:
    if path is None:
        return catalog
    source = named_catalog(catalog or "")
    if not isinstance(source, AwsCatalog):
        raise InputError("applies to --catalog aws", "--save-catalog")
    return dataclasses.replace(source, save_to=path)


def open_catalog(
    catalog: Catalog, skipped: list[Skipped], table_format: TableFormat | None
) -> list[InstanceType]:
    source = named_catalog(catalog)
    if isinstance(source, AwsCatalog):
        return fetch_catalog(source, skipped)
    return read_catalog(source, skipped, table_format)
