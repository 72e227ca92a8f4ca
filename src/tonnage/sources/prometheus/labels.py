"""Which values some labels have, on servers with and without an index that can say."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor

from tonnage.model.units import DAY_SECONDS
from tonnage.sources.prometheus.client import PrometheusClient, RefusedError
from tonnage.sources.prometheus.scopes import QueryScope, in_pieces

#: The values of each label. A label that no series has is absent.
LabelValues = dict[str, set[str]]


class LabelIndex:
    """Looks up label values over the whole of a history."""

    def __init__(self, client: PrometheusClient, scope: QueryScope, pool: Executor) -> None:
        self._client, self._scope, self._pool = client, scope, pool
        self._has_endpoint = True

    def values(self, labels: Sequence[str], metric: str, *matchers: str) -> LabelValues:
        def listed(part: QueryScope) -> LabelValues:
            series = part.select(metric, *matchers)
            return {
                name: set(self._client.label_values(name, series, part.period)) for name in labels
            }

        def queried(part: QueryScope) -> LabelValues:
            series = f"last_over_time({part.select(metric, *matchers)}[{part.period.seconds}s])"
            found = self._client.instant(
                f"count by ({', '.join(labels)}) ({series})", part.period.end
            )
            return {name: {each.metric.get(name, "") for each in found} for name in labels}

        if self._has_endpoint:
            try:
                return _merged(in_pieces(listed, self._scope))
            except RefusedError:
                # Azure lists only metric names. A query reads every sample, so it is second choice.
                self._has_endpoint = False
        days = [self._scope._replace(period=day) for day in self._scope.period.slices(DAY_SECONDS)]
        answers = self._pool.map(lambda day: in_pieces(queried, day), days)
        return _merged([piece for pieces in answers for piece in pieces])

    def namespaces(self, metric: str, *matchers: str, label: str = "namespace") -> set[str]:
        return self.values([label], metric, *matchers).get(label, set())


def _merged(pieces: Sequence[LabelValues]) -> LabelValues:
    merged = defaultdict(set)
    for name, values in (item for piece in pieces for item in piece.items()):
        for value in filter(None, values):
            merged[name].add(value)
    return dict(merged)
