"""What a user can say about sizing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tonnage.rightsize.history import UsageHistory

DEFAULT_STRATEGY = "tonnage"
#: KRR's rule, which also sets the memory limit to the request.
KRR_STRATEGY = "peak"


class Strategy(Protocol):
    """A function that sizes containers from their history."""

    def __call__(self, history: "UsageHistory", /) -> "tuple[ArrayLike, ArrayLike]":
        """The cores and the bytes that each container needs. NaN declines to advise."""


@dataclass(frozen=True)
class SizingOptions:
    """The strategy, horizon, risk and length of history to size with."""

    strategy: str | Strategy = DEFAULT_STRATEGY
    #: How long the advice must hold.
    horizon_days: float = 7
    #: The accepted chance of an overrun within the horizon. None for the strategy's own rule.
    risk: float | None = None
    history_days: int = 14
    #: The traffic to size for, as a multiple of the recorded one.
    load: float = 1

    @property
    def strategy_name(self) -> str:
        if isinstance(self.strategy, str):
            return self.strategy
        return str(getattr(self.strategy, "__name__", type(self.strategy).__name__))

    @property
    def is_default(self) -> bool:
        """The other strategies are shown as their authors meant them, small changes included."""
        return self.strategy == DEFAULT_STRATEGY

    def days(self, newest_day: int) -> slice:
        """The days of a summary that advice rests on."""
        return slice(newest_day, newest_day + self.history_days)
