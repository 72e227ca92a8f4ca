"""The flags that say how containers are sized."""

from dataclasses import dataclass

from cyclopts import Parameter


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
