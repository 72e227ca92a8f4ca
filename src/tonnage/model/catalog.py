"""Instance types that a plan may choose from."""

import re

import msgspec

from tonnage.model.resources import Amounts

# EC2's T family, and the shared-core and burstable families of Google Cloud and Azure.
_BURSTABLE = re.compile(r"t\d[a-z]*\.|(e2-(micro|small|medium)|f1-micro|g1-small)$|Standard_B")


class InstanceType(msgspec.Struct, frozen=True):
    name: str
    #: What Kubernetes leaves for pods.
    allocatable: Amounts
    #: The machine's nominal size.
    vcpu: float
    memory_bytes: int
    hourly_price: float
    arch: str = "amd64"
    gpu_name: str = ""
    #: With the one that the instance itself uses. None where unknown.
    network_interfaces: int | None = None
    #: The resources for which the catalogue gives no allocatable amount, so that a nominal one or
    #: a default stands in.
    unstated: tuple[str, ...] = ()
    spot_hourly_price: float | None = None
    #: The share that has been taken off `hourly_price`.
    discount: float = 0

    def discounted(self, share: float) -> "InstanceType":
        price = self.hourly_price * (1 - share)
        return msgspec.structs.replace(self, hourly_price=price, discount=share)

    def price(self, spot: bool) -> float:
        """Per hour. Spot gets no discount, and is at the list price where it has none."""
        if not spot:
            return self.hourly_price
        return self.spot_hourly_price or self.hourly_price / (1 - self.discount)

    @property
    def burstable(self) -> bool:
        """Whether its CPUs are throttled under sustained load."""
        return _BURSTABLE.match(self.name) is not None
