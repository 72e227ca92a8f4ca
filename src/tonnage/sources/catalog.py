"""A table of instance types and their prices."""

import csv
import io
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from tonnage.errors import InputError
from tonnage.model.catalog import InstanceType
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, MIB, PODS, UNLIMITED
from tonnage.model.result import Skipped
from tonnage.model.spreadsheet import marked_as_text
from tonnage.model.wording import counted, some
from tonnage.sources.files import PathLike
from tonnage.sources.node_spec import KUBELET_MAX_PODS
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import LINE, TableColumn, TableFile

MAX_TYPES = 20_000
#: One type, under the names of a catalogue's columns.
CatalogRow = dict[str, Any]

_PRICE = "usd_per_hour"
_SPOT_PRICE = "spot_usd_per_hour"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_ALLOCATABLE = {CPU: "allocatable_cpu", MEMORY: "allocatable_memory", PODS: "max_pods"}
_COUNTS = ("gpus", "network_interfaces", "max_pods")
_COLUMNS = [
    TableColumn("name", "text", required=True),
    TableColumn("vcpu", "cores", required=True),
    TableColumn("memory_mib", "number", required=True),
    TableColumn("arch", "text"),
    TableColumn("gpus", "number"),
    TableColumn("gpu_vendor", "text"),
    TableColumn("gpu_name", "text"),
    TableColumn("network_interfaces", "number"),
    TableColumn("max_pods", "number"),
    TableColumn("allocatable_cpu", "cores"),
    TableColumn("allocatable_memory", "bytes"),
    TableColumn(_SPOT_PRICE, "number"),
]


def read_catalog(
    path: PathLike, skipped: list[Skipped], table_format: TableFormat | None = None
) -> list[InstanceType]:
    table = TableFile(path, table_format)
    price = _price_column(table)
    frame = table.read([*_COLUMNS, TableColumn(price, "number", required=True)])
    if len(frame) > MAX_TYPES:
        raise InputError(f"it has {len(frame):,} types; the limit is {MAX_TYPES:,}", table.name)
    skipped += table.skipped
    return priced_types(frame.iter_rows(named=True), table.name, skipped, price)


def priced_types(
    rows: Iterable[CatalogRow], source: str, skipped: list[Skipped], price: str = _PRICE
) -> list[InstanceType]:
    types: dict[str, InstanceType] = {}
    unpriced = []
    for row in rows:
        _check(row, source)
        if row["name"] in types:
            raise InputError(f"the type {row['name']} is listed twice", source, row.get(LINE))
        if row[price]:
            types[row["name"]] = _instance_type(row, row[price])
        else:
            unpriced.append(row["name"])
    if not types:
        raise InputError(f"no type has a price in the column '{price}'", source)
    if unpriced:
        reason = f"{counted(len(unpriced), 'type')} without a price: {some(unpriced)}"
        skipped.append(Skipped(source, reason))
    return list(types.values())


def gpu_columns(model: str, cards: float, vendor: str = "nvidia") -> CatalogRow:
    """A part of a card is one GPU to Kubernetes. It is a model of its own, having less memory."""
    if 0 < cards < 1:
        model, cards = f"{model}-1of{1 / Fraction(cards).limit_denominator(64)}", 1
    return {"gpus": int(cards), "gpu_vendor": vendor if cards else "", "gpu_name": model}


def as_csv(rows: list[CatalogRow]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(column, value) for column, value in r.items()} for r in rows)
    return text.getvalue()


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if column == _ALLOCATABLE[CPU]:
        return f"{round(value * 1000)}m"
    if column == _ALLOCATABLE[MEMORY]:
        return f"{value // MIB}Mi"
    return marked_as_text(str(value))


def _price_column(table: TableFile) -> str:
    """`usd_per_hour`, or the one column that adds a region to that name."""
    regional = [name for name in table.header if name.startswith(_PRICE)]
    if _PRICE in regional or not regional:
        return _PRICE
    if len(regional) > 1:
        choice = f"--column {_PRICE}={regional[0]}"
        raise InputError(f"it has several price columns; choose one, as in {choice}", table.name)
    return regional[0]


def _check(row: CatalogRow, file: str) -> None:
    for column, value in row.items():
        if column in ("name", "vcpu", "memory_mib") and not value:
            raise InputError(f"{column} is empty or 0", file, row.get(LINE))
        largest = 2**46 if column == "allocatable_memory" else 2**26
        if isinstance(value, float) and not 0 <= value < largest:
            raise InputError(
                f"{column} is negative or out of range: {value:g}", file, row.get(LINE)
            )
        if column in _COUNTS and value and value % 1:
            raise InputError(f"{column} must be a whole number, not {value:g}", file, row.get(LINE))
    if (row.get("allocatable_cpu") or 0) > row["vcpu"]:
        raise InputError(
            "allocatable_cpu is above vcpu; write millicores as 1930m", file, row.get(LINE)
        )
    memory_bytes = row.get("allocatable_memory")
    if memory_bytes and not MIB <= memory_bytes <= row["memory_mib"] * MIB:
        cause = (
            "allocatable_memory must lie between 1Mi and memory_mib; give its unit, as in 3055Mi"
        )
        raise InputError(cause, file, row.get(LINE))


def _instance_type(row: CatalogRow, hourly_price: float) -> InstanceType:
    memory_bytes = int(row["memory_mib"] * MIB)
    stated = {column: value for column, value in row.items() if value is not None}
    cores = stated["allocatable_cpu" if "allocatable_cpu" in stated else "vcpu"]
    allocatable = {
        CPU: math.floor(round(cores * 1000, 3)),
        MEMORY: int(stated.get("allocatable_memory", memory_bytes)),
        PODS: int(stated.get("max_pods", KUBELET_MAX_PODS)),
        # The disk is chosen apart from the type.
        EPHEMERAL_STORAGE: UNLIMITED,
    }
    if gpus := int(row.get("gpus") or 0):
        allocatable[f"{(row.get('gpu_vendor') or 'nvidia').lower()}.com/gpu"] = gpus
    arch = (row.get("arch") or "amd64").lower()
    return InstanceType(
        row["name"],
        allocatable,
        row["vcpu"],
        memory_bytes,
        hourly_price,
        _ARCHITECTURES.get(arch, arch),
        row.get("gpu_name") or "",
        int(row.get("network_interfaces") or 0) or None,
        unstated=tuple(name for name, column in _ALLOCATABLE.items() if column not in stated),
        spot_hourly_price=row.get(_SPOT_PRICE) or None,
    )
