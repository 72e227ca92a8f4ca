"""The stretch of time that a server is asked for."""

import time
from datetime import UTC, datetime
from typing import NamedTuple, Self

from tonnage.errors import InputError
from tonnage.model.units import DAY_SECONDS

MAX_DAYS = 455


class Period(NamedTuple):
    """A stretch of time in seconds since 1970. It includes `end` and not `start`."""

    start: int
    end: int

    @classmethod
    def ending(cls, until: datetime | str | None, days: int, step_seconds: int = 60) -> Self:
        """It ends on a multiple of the step."""
        if not 1 <= days <= MAX_DAYS:
            raise InputError(f"a server can be asked for 1 to {MAX_DAYS} days", "--history")
        end = int(time.time() if until is None else parse_moment(until, "--until").timestamp())
        end -= end % step_seconds
        return cls(end - days * DAY_SECONDS, end)

    @property
    def seconds(self) -> int:
        return self.end - self.start

    def slices(self, seconds: int) -> list[Self]:
        """Oldest first."""
        starts = range(self.start, self.end, seconds)
        return [type(self)(start, min(start + seconds, self.end)) for start in starts]

    def __str__(self) -> str:
        return f"{time_text(self.start)} to {time_text(self.end)}"


def time_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def parse_moment(written: datetime | str, flag: str) -> datetime:
    """In UTC, unless it has a zone."""
    try:
        moment = datetime.fromisoformat(written) if isinstance(written, str) else written
    except ValueError:
        moment = None
    if moment is None or not 1980 <= moment.year <= 3000:
        raise InputError(f"{written!r} is not a time; write it as 2025-03-01T12:00Z", flag)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
