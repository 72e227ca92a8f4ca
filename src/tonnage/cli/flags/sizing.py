"""The flags that say how containers are sized."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclopts import Parameter

from tonnage.cli.flags.usage import UsageFlags
from tonnage.errors import TonnageError

if TYPE_CHECKING:
    from tonnage.api.usage import Usage


@Parameter(name="*", group="Sizing")
@dataclass(frozen=True, kw_only=True)
class SizingFlags:
    """The flags that say how containers are sized.

    Parameters
    ----------
    strategy
        tonnage, peak (KRR's rule), vpa, autopilot-window or autopilot-ml.
    horizon
        How long a recommendation must hold.
    risk
        The accepted chance that a container overruns its memory within the horizon, such as 2%.
        It is also the share of time that CPU may spend above the request.
    history
        How much usage a recommendation rests on.
    """

    strategy: str = "tonnage"
    horizon: str = "7d"
    risk: str | None = None
    history: str = "14d"


NO_SIZING_FLAGS = SizingFlags()


def required_usage(flags: UsageFlags) -> "Usage":
    if (source := flags.source()) is None:
        raise TonnageError("sizing needs usage: give --usage FILE or --prometheus URL")
    return source
