"""What one query covers, and how it is halved when the server finds it too large."""

import json
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from tonnage.errors import InputError
from tonnage.model.units import DAY_SECONDS, STEP_SECONDS
from tonnage.sources.prometheus.client import TooLargeError, TooManySeriesError
from tonnage.sources.usage.history import Period

T = TypeVar("T")

_LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
#: Below this, the number of series costs more than the number of steps.
_SHORT_SECONDS = 3600
_WEEK_SECONDS = 7 * DAY_SECONDS


def quoted(text: str) -> str:
    """A PromQL string. Its escapes are Go's, which take in JSON's but for surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)


def label_matchers(labels: Mapping[str, str]) -> tuple[str, ...]:
    for name in labels:
        if not _LABEL_NAME.fullmatch(name):
            raise InputError(f"{name!r} is not a label name", "--prometheus-label")
    return tuple(f"{name}={quoted(value)}" for name, value in labels.items())


def selector(metric: str, *matchers: str) -> str:
    return f"{metric}{{{','.join(matchers)}}}"


def any_case(label: str, value: str) -> str:
    """A matcher that also takes the value in lower case, as Azure stores it."""
    return f'{label}=~"{value}|{value.lower()}"'


class QueryScope(NamedTuple):
    """The namespace, period and pods that one query covers."""

    #: Empty for all.
    namespace: str
    period: Period
    #: The user's matchers, such as for the cluster.
    matchers: tuple[str, ...] = ()
    #: The last characters of the names of its pods, where it does not cover them all.
    name_endings: str = ""

    def select(
        self, metric: str, *matchers: str, namespace: str = "namespace", name: str = "pod"
    ) -> str:
        """`namespace` and `name` are the labels that say which object a series is about."""
        own = [f"{namespace}={quoted(self.namespace)}"] if self.namespace else []
        if self.name_endings:
            # A series without the label matches the empty name.
            own.append(f'{name}=~"|.*[{self.name_endings}]"')
        return selector(metric, *own, *self.matchers, *matchers)

    def at_the_end(self) -> "QueryScope":
        return self._replace(period=self.period._replace(start=self.period.end))

    def weeks(self) -> list["QueryScope"]:
        """Oldest first, and only that one may be shorter."""
        start, end = self.period
        ends = reversed(range(end, start, -_WEEK_SECONDS))
        return [self._replace(period=Period(max(at - _WEEK_SECONDS, start), at)) for at in ends]

    def halves(self, *, by_name_first: bool) -> list["QueryScope"]:
        """Oldest first. Empty if it cannot be made smaller."""
        endings = self.name_endings or "0123456789abcdefghijklmnopqrstuvwxyz"
        middle = len(endings) // 2
        if middle and (by_name_first or self.period.seconds <= _SHORT_SECONDS):
            return [
                self._replace(name_endings=half) for half in (endings[:middle], endings[middle:])
            ]
        steps = self.period.seconds // STEP_SECONDS
        if steps <= 1:
            return []
        halves = self.period.slices((steps + 1) // 2 * STEP_SECONDS)
        return [self._replace(period=half) for half in halves]


def in_pieces(ask: Callable[[QueryScope], T], scope: QueryScope) -> list[T]:
    """The answer for the scope, or else those for its halves, and so on."""
    try:
        return [ask(scope)]
    except TooLargeError as error:
        halves = scope.halves(by_name_first=isinstance(error, TooManySeriesError))
        if not halves:
            of = f" of {scope.namespace}" if scope.namespace else ""
            cause = f"even the smallest query{of} is refused: {error.cause}"
            raise InputError(cause, error.file) from None
    return [answer for half in halves for answer in in_pieces(ask, half)]
