"""Unit rates, for costs where no price is given."""

import math
from dataclasses import dataclass, fields

from tonnage.errors import InputError
from tonnage.model.resources import CPU, GIB, MEMORY, UNLIMITED, Amounts, gpu_count

HOURS_PER_MONTH = 730


@dataclass(frozen=True)
class UnitRates:
    """Per hour. The defaults price 4 CPUs and 16 GiB at $0.192, as a general on-demand VM costs."""

    cpu: float = 0.032
    #: Per GiB.
    memory: float = 0.004
    gpu: float = 1.0
    #: Per vCPU and per GB, on demand in us-east-1. Windows includes its licence of $0.046 a vCPU.
    fargate_cpu: float = 0.04048
    fargate_memory: float = 0.004445
    fargate_arm_cpu: float = 0.03238
    fargate_arm_memory: float = 0.00356
    fargate_windows_cpu: float = 0.092552
    fargate_windows_memory: float = 0.00511175
    #: The share that commitments take off the price of an on-demand node.
    discount: float = 0

    def fargate(self, platform: str) -> tuple[float, float]:
        """Per vCPU and per GB on `x86`, `arm` or `windows`."""
        return {
            "x86": (self.fargate_cpu, self.fargate_memory),
            "arm": (self.fargate_arm_cpu, self.fargate_arm_memory),
            "windows": (self.fargate_windows_cpu, self.fargate_windows_memory),
        }[platform]

    def hourly_cost(self, amounts: Amounts, cards: int | None = None) -> float:
        """A resource that is not limited costs nothing. `cards` overrides the count of GPUs."""
        limited = {name: amount for name, amount in amounts.items() if amount < UNLIMITED}
        return (
            self.cpu * limited.get(CPU, 0) / 1000
            + self.memory * limited.get(MEMORY, 0) / GIB
            + self.gpu * (gpu_count(limited) if cards is None else cards)
        )

    def node_price(self, amounts: Amounts, spot: bool, cards: int | None = None) -> float:
        """Per hour. Spot gets no discount."""
        return self.hourly_cost(amounts, cards) * (1 if spot else 1 - self.discount)

    def assumptions(self) -> list[str]:
        if not self.discount:
            return []
        return [
            f"On-demand nodes cost {self.discount * 100:g}% less than their list price; spot, "
            "Fargate and prices given with --nodes do not."
        ]

    def __str__(self) -> str:
        return f"${self.cpu:g} a CPU, ${self.memory:g} a GiB and ${self.gpu:g} a GPU, per hour"


def parse_rates(text: str | None) -> UnitRates:
    """Read `--rates cpu=0.032,memory=0.004,gpu=1`. A rate that is left out keeps its default."""
    rates = {}
    known = [each.name.replace("_", "-") for each in fields(UnitRates) if each.name != "discount"]
    for part in text.split(",") if text else ():
        name, _, written = (piece.strip() for piece in part.partition("="))
        try:
            rates[name] = float(written)
        except ValueError:
            rates[name] = math.nan
        if name not in known or not 0 <= rates[name] < 1e9:
            cause = f"cannot read {part!r}; write rates per hour as cpu=0.032,memory=0.004,gpu=1"
            raise InputError(f"{cause}. The keys are {', '.join(known)}", "--rates")
    return UnitRates(**{name.replace("-", "_"): rate for name, rate in rates.items()})
