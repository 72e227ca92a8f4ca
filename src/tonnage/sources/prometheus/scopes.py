"""What one query covers, and how it is halved when the server finds it too large."""

import json
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from tonnage.errors import InputError
from tonnage.model.units import STEP_SECONDS
from tonnage.sources.prometheus.client import TooLargeError
from tonnage.sources.usage.history import Period

T = TypeVar("T")

_LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
#: Below this, the number of series costs more than the number of steps.
_SHORT_SECONDS = 3600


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


class QueryScope(NamedTuple):
    """The namespace, period and pods that one query covers."""

    namespace: str
    period: Period
    #: The user's matchers, such as for the cluster.
    matchers: tuple[str, ...] = ()
    #: The last characters of the names of its pods, where it does not cover them all.
    pod_endings: str = ""

    def select(self, metric: str, *matchers: str, prefix: str = "") -> str:
        """`prefix` is that of the `namespace` and `pod` labels."""
        own = [f"{prefix}namespace={quoted(self.namespace)}"]
        if self.pod_endings:
            # A metric that is not about pods has no such label, and matches the empty name.
            own.append(f'{prefix}pod=~"|.*[{self.pod_endings}]"')
        return selector(metric, *own, *self.matchers, *matchers)

    def halves(self) -> list["QueryScope"]:
        """Oldest first. Empty if it cannot be made smaller."""
        endings = self.pod_endings or "0123456789abcdefghijklmnopqrstuvwxyz"
        if self.period.seconds <= _SHORT_SECONDS and (middle := len(endings) // 2):
            return [
                self._replace(pod_endings=half) for half in (endings[:middle], endings[middle:])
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
        if not scope.halves():
            cause = f"even the smallest query of {scope.namespace} is refused: {error.cause}"
            raise InputError(cause, error.file) from None
    return [answer for half in scope.halves() for answer in in_pieces(ask, half)]
