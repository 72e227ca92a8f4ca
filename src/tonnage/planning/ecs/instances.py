"""Today's container instances and the offered types, with what they register with ECS."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from tonnage.model.catalog import InstanceType
from tonnage.model.ecs import AGENT_VERSION, millicores_to_units
from tonnage.model.node import Node
from tonnage.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU, PODS, UNLIMITED, Amounts
from tonnage.model.selectors import ARCH, OS
from tonnage.model.workload import Workload
from tonnage.planning.ecs.membership import ARCHITECTURES
from tonnage.planning.ecs.reservations import CPU_UNITS, INTERFACES
from tonnage.planning.options import PlanOptions

#: The kernel and firmware keep some memory. How much varies, so this errs on the low side.
REGISTERED_SHARE, UNREGISTERED_MIB = 0.95, 256

_TRUNK = "ecs.awsvpc-trunk-id"


class Registry:
    def __init__(
        self, nodes: Sequence[Node], workloads: Sequence[Workload], options: PlanOptions
    ) -> None:
        self._nodes, self._options = nodes, options
        self._in_catalog = {each.name: each.network_interfaces for each in options.catalog}
        self._trunking = bool(nodes) and all(_TRUNK in node.labels for node in nodes)
        in_use = Counter(
            pod.node for each in workloads if uses_interface(each) for pod in each.live_pods
        )
        #: By type, the most `awsvpc` tasks on one instance, and the least registered memory.
        self._most_interfaces: Counter[str] = Counter()
        self.memory_bytes: dict[str, int] = {}
        for node in nodes:
            name, memory = node.type_name, node.allocatable[MEMORY]
            self.memory_bytes[name] = min(memory, self.memory_bytes.get(name, memory))
            if _TRUNK not in node.labels:
                self._most_interfaces[name] = max(self._most_interfaces[name], in_use[node.name], 1)

    def nodes(self) -> list[Node]:
        return [self._instance(node) for node in self._nodes]

    def options(self) -> PlanOptions:
        stated = [
            replace(each, allocatable=self._registered(each.allocatable, each.name, self._trunking))
            for each in self._options.node_types
        ]
        listed = [self._catalog_type(each) for each in self._options.catalog]
        return dataclasses.replace(self._options, node_types=stated, catalog=listed)

    def interfaces_seen(self) -> dict[str, int]:
        """The types whose limit on `awsvpc` tasks is known only from what runs today."""
        return {
            name: n for name, n in self._most_interfaces.items() if not self._in_catalog.get(name)
        }

    def _instance(self, node: Node) -> Node:
        arch = node.labels.get("ecs.cpu-architecture", "x86_64")
        labels = {ARCH: ARCHITECTURES.get(arch, arch), OS: node.labels.get("ecs.os-type", "linux")}
        if version := node.annotations.get(AGENT_VERSION):
            labels[AGENT_VERSION] = version
        allocatable = self._registered(node.allocatable, node.type_name, _TRUNK in node.labels)
        return replace(node, allocatable=allocatable, labels={**node.labels, **labels})

    def _catalog_type(self, instance: InstanceType) -> InstanceType:
        amounts = without_kubelet(instance)
        amounts[MEMORY] = self.memory_bytes.get(instance.name, amounts[MEMORY])
        allocatable = self._registered(amounts, instance.name, self._trunking)
        return replace(instance, allocatable=allocatable)

    def _registered(self, amounts: Amounts, type_name: str, trunking: bool) -> Amounts:
        units = min(millicores_to_units(amounts[CPU]), UNLIMITED)
        # One interface is the instance's own.
        listed = (self._in_catalog.get(type_name) or 1) - 1
        interfaces = 0 if trunking else max(listed, self._most_interfaces[type_name])
        return {CPU_UNITS: units, INTERFACES: interfaces or UNLIMITED, **amounts}


def without_kubelet(instance: InstanceType) -> dict[str, int]:
    """A catalogue's allocatable amounts and pod limit are the kubelet's, and do not apply."""
    assumed_mib = int(instance.memory_bytes / MIB * REGISTERED_SHARE) - UNREGISTERED_MIB
    amounts = {CPU: round(instance.vcpu * 1000), MEMORY: max(assumed_mib, 0) * MIB, PODS: UNLIMITED}
    if NVIDIA_GPU in instance.allocatable:
        amounts[NVIDIA_GPU] = instance.allocatable[NVIDIA_GPU]
    return amounts


def uses_interface(workload: Workload) -> bool:
    return workload.ecs is not None and workload.ecs.network_mode == "awsvpc"
