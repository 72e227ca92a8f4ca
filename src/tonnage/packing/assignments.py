"""Each pod's node and GPU indexes."""

from collections import Counter

import polars as pl

from tonnage.engine.devices import OVERFLOWED, WHOLE
from tonnage.engine.kernel import Ints, Longs
from tonnage.engine.ledger import NO_NODE
from tonnage.packing.problem import PackingProblem
from tonnage.packing.result import PackRun
from tonnage.packing.streams import Indexes
from tonnage.scheduling.state import ClusterState


def assignment_rows(
    problem: PackingProblem, run: PackRun, pods: Indexes, nodes: Ints, held: Longs
) -> pl.DataFrame:
    """A pod that resampling drew again is named `NAME#2`, and so on."""
    numbering = _DeviceNumbering(problem.state)
    for residents in (problem.daemons, problem.running):
        numbering.number(*residents)
    rows = pl.DataFrame(
        {
            "index": pods,
            "pod": problem.pod_names.gather(pods),
            "node": pl.Series([*problem.node_names, None]).gather(nodes),
            "devices": numbering.number(problem.sizes[pods], nodes, held),
        },
        schema_overrides={"devices": pl.String},
    )
    copy = pl.int_range(1, pl.len() + 1).over("index")
    return rows.drop("index").with_columns(
        rows.select(pod=pl.when(copy > 1).then(pl.format("{}#{}", "pod", copy)).otherwise("pod")),
        policy=pl.lit(run.policy),
        order=pl.lit(run.order),
        seed=pl.lit(run.seed, pl.Int64),
    )


class _DeviceNumbering:
    """Numbers each node's GPUs in the order in which they are first used."""

    def __init__(self, state: ClusterState) -> None:
        self._gpus = state.gpus
        self._used: Counter[int] = Counter()
        self._index_of_slot: dict[tuple[int, int], int] = {}

    def number(self, sizes: Ints, nodes: Ints, held: Longs) -> list[str | None]:
        needed = self._gpus.needed[sizes] * ((nodes != NO_NODE) & (held != OVERFLOWED))
        shared = self._gpus.share[sizes, self._gpus.build[nodes]] < WHOLE
        pods = zip(nodes.tolist(), needed.tolist(), shared.tolist(), held.tolist(), strict=True)
        return ["|".join(map(str, self._indexes(*pod))) or None for pod in pods]

    def _indexes(self, node: int, needed: int, shared: bool, held: int) -> list[int]:
        if not (needed and shared):
            return [self._next(node) for _ in range(needed)]
        slots = [held] if needed == 1 else [s for s in range(held.bit_length()) if held >> s & 1]
        for slot in slots:
            if (node, slot) not in self._index_of_slot:
                self._index_of_slot[node, slot] = self._next(node)
        return sorted(self._index_of_slot[node, slot] for slot in slots)

    def _next(self, node: int) -> int:
        self._used[node] += 1
        return self._used[node] - 1
