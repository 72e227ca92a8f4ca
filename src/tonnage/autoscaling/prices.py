"""What a node costs, and what it counts for against a pool's limits."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from tonnage.model.allocatable import cloud_allocatable, visible_mib
from tonnage.model.catalog import InstanceType
from tonnage.model.node import Node, NodeType
from tonnage.model.node_labels import is_spot
from tonnage.model.prices import UnitRates
from tonnage.model.resources import CPU, MEMORY, MIB, Amounts


class PriceList:
    """A catalogue's prices, with unit rates for the types that it lacks."""

    def __init__(self, catalog: Iterable[InstanceType], rates: UnitRates) -> None:
        self.catalog = {each.name: _with_reserves(each) for each in catalog}
        self.rates = rates

    def price(self, machine: Node | NodeType) -> float:
        instance, spot = self.catalog.get(_type_name(machine)), is_spot(machine.labels)
        if instance is None:
            return self.rates.node_price(machine.allocatable, spot)
        return instance.price(spot)

    def lacks(self, machine: Node | NodeType) -> str | None:
        """The price that is only an estimate here: `on-demand` or `spot`."""
        instance = self.catalog.get(_type_name(machine))
        if instance is None:
            return "on-demand"
        return "spot" if is_spot(machine.labels) and instance.spot_hourly_price is None else None

    def capacity(self, machine: Node | NodeType) -> Amounts:
        """Before the kubelet's reserves. Outside the catalogue only the CPUs can be told."""
        amounts = {**machine.allocatable, "nodes": 1}
        instance = self.catalog.get(_type_name(machine))
        if instance is None:
            return amounts | {CPU: math.ceil(amounts.get(CPU, 0) / 1000) * 1000}
        memory = visible_mib(instance.memory_bytes // MIB) * MIB
        return amounts | {CPU: round(instance.vcpu * 1000), MEMORY: max(memory, amounts[MEMORY])}


def _with_reserves(instance: InstanceType) -> InstanceType:
    """The cloud's own reserves stand in for allocatable amounts that the catalogue lacks."""
    derived = {k: v for k, v in cloud_allocatable(instance).items() if k in instance.unstated}
    return replace(instance, allocatable={**instance.allocatable, **derived})


def _type_name(machine: Node | NodeType) -> str:
    return machine.type_name if isinstance(machine, Node) else machine.name
