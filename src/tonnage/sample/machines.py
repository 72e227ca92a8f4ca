"""The sample's instance types and nodes. Their names and prices are invented."""

from typing import Any, NamedTuple

from tonnage.model.resources import NVIDIA_GPU
from tonnage.model.selectors import ARCH, GPU_MODEL, HOSTNAME, INSTANCE_TYPE, OS, ZONE

ZONES = ("zone-a", "zone-b", "zone-c")

_MAX_PODS = 58
_GPU_NAME = "L4"


class Machine(NamedTuple):
    """An invented instance type."""

    name: str
    vcpu: int
    memory_gib: int
    hourly_price: float
    gpus: int = 0

    @property
    def allocatable(self) -> dict[str, str]:
        cpu = f"{self.vcpu * 1000 - 70 - 2 * self.vcpu}m"
        memory = f"{int(self.memory_gib * 1024 * 0.96) - 900}Mi"
        gpus = {NVIDIA_GPU: str(self.gpus)} if self.gpus else {}
        return {"cpu": cpu, "memory": memory, "pods": str(_MAX_PODS), **gpus}


_FAMILIES = (("compute", 2, 0.041), ("general", 4, 0.048), ("memory", 8, 0.063))
MACHINES = {
    machine.name: machine
    for machine in (
        *(
            Machine(f"{family}-{vcpu}", vcpu, gib * vcpu, round(price * vcpu, 3))
            for family, gib, price in _FAMILIES
            for vcpu in (4, 8, 16, 32)
        ),
        Machine("gpu-8", 8, 32, 0.98, gpus=1),
        Machine("gpu-24", 24, 96, 2.1, gpus=2),
    )
}


def node_objects() -> list[dict[str, Any]]:
    general = [_node("general", MACHINES["general-8"], number) for number in range(21)]
    return general + [_node("gpu", MACHINES["gpu-24"], number) for number in range(3)]


def _node(pool: str, machine: Machine, number: int) -> dict[str, Any]:
    name = f"{pool}-{number + 1:02d}"
    labels = {
        HOSTNAME: name,
        ZONE: ZONES[number % len(ZONES)],
        INSTANCE_TYPE: machine.name,
        ARCH: "amd64",
        OS: "linux",
        **({GPU_MODEL: _GPU_NAME} if machine.gpus else {}),
    }
    taints = [{"key": NVIDIA_GPU, "effect": "NoSchedule"}] if machine.gpus else []
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {"allocatable": machine.allocatable},
    }


def catalog_csv() -> str:
    lines = [
        "name,vcpu,memory_mib,arch,gpus,gpu_vendor,gpu_name,max_pods,"
        "allocatable_cpu,allocatable_memory,usd_per_hour"
    ]
    for each in MACHINES.values():
        size = each.vcpu, each.memory_gib * 1024, "amd64"
        gpus = (each.gpus, "nvidia", _GPU_NAME) if each.gpus else (0, "", "")
        allocatable = _MAX_PODS, each.allocatable["cpu"], each.allocatable["memory"]
        lines.append(",".join(map(str, (each.name, *size, *gpus, *allocatable, each.hourly_price))))
    return "\n".join(lines) + "\n"
