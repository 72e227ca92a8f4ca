"""How many nodes the cluster really had, from kube-state-metrics."""

import msgspec

from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.scopes import QueryScope

#: Fargate's nodes and virtual kubelets are no machines.
_MACHINES = ('node!~"fargate-.*|virtual-(node|kubelet).*"',)


def read_node_counts(client: PrometheusClient, scope: QueryScope) -> dict[int, int]:
    """By the time in seconds. A node that two jobs scrape counts once."""
    query = f"count(count by (node) ({scope.select('kube_node_info', *_MACHINES)}))"
    return {
        int(seconds): int(count)
        for series in client.range(query, scope.period)
        for seconds, count in msgspec.json.decode(series.values)
    }
