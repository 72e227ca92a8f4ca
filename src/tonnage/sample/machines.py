"""The sample's instance types, NodePools and nodes. Their names and prices are invented."""

from typing import Any, NamedTuple

from tonnage.model.node_labels import KARPENTER_POOL
from tonnage.model.resources import NVIDIA_GPU
from tonnage.model.selectors import ARCH, GPU_MODEL, HOSTNAME, INSTANCE_TYPE, OS, ZONE

ZONES = ("zone-a", "zone-b", "zone-c")

_MAX_PODS = 58
_GPU_NAME = "L4"
_SPOT_SHARE = 0.4
_CAPACITY = "karpenter.sh/capacity-type"
_GPU_TAINT = {"key": NVIDIA_GPU, "effect": "NoSchedule"}


class Machine(NamedTuple):
    """An invented instance type."""

    name: str
    vcpu: int
    memory_gib: int
    hourly_price: float
    gpus: int = 0
    arch: str = "amd64"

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
        Machine("arm-8", 8, 32, 0.307, arch="arm64"),
        Machine("gpu-8", 8, 32, 0.98, gpus=1),
        Machine("gpu-24", 24, 96, 2.1, gpus=2),
    )
}


def node_pool_objects() -> list[dict[str, Any]]:
    return [
        _node_pool("general", ["general-4", "general-8"], {}, []),
        _node_pool("gpu", ["gpu-8", "gpu-24"], {GPU_MODEL: _GPU_NAME}, [_GPU_TAINT]),
    ]


def _node_pool(
    name: str, types: list[str], labels: dict[str, str], taints: list[dict[str, str]]
) -> dict[str, Any]:
    allowed = {INSTANCE_TYPE: types, ARCH: ["amd64"], _CAPACITY: ["on-demand"], ZONE: list(ZONES)}
    requirements = [{"key": key, "operator": "In", "values": allowed[key]} for key in allowed]
    claim = {"requirements": requirements, "taints": taints}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {
            "template": {"metadata": {"labels": labels}, "spec": claim},
            "disruption": {
                # Or Karpenter would have replaced the GPU nodes of the dump long ago.
                "consolidationPolicy": "WhenEmpty" if name == "gpu" else "WhenEmptyOrUnderutilized",
                "consolidateAfter": "30m",
            },
        },
    }


def node_objects() -> list[dict[str, Any]]:
    general = [_node("general", MACHINES["general-8"], number) for number in range(18)]
    return general + [_node("gpu", MACHINES["gpu-24"], number) for number in range(3)]


def _node(pool: str, machine: Machine, number: int) -> dict[str, Any]:
    name = f"{pool}-{number + 1:02d}"
    labels = {
        HOSTNAME: name,
        ZONE: ZONES[number % len(ZONES)],
        INSTANCE_TYPE: machine.name,
        ARCH: "amd64",
        OS: "linux",
        KARPENTER_POOL: pool,
        _CAPACITY: "on-demand",
        **({GPU_MODEL: _GPU_NAME} if machine.gpus else {}),
    }
    taints = [_GPU_TAINT] if machine.gpus else []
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
        "allocatable_cpu,allocatable_memory,usd_per_hour,spot_usd_per_hour"
    ]
    for each in MACHINES.values():
        size = each.vcpu, each.memory_gib * 1024, each.arch
        gpus = (each.gpus, "nvidia", _GPU_NAME) if each.gpus else (0, "", "")
        allocatable = _MAX_PODS, each.allocatable["cpu"], each.allocatable["memory"]
        prices = each.hourly_price, round(each.hourly_price * _SPOT_SHARE, 3)
        lines.append(",".join(map(str, (each.name, *size, *gpus, *allocatable, *prices))))
    return "\n".join(lines) + "\n"
