"""A snapshot's arrays, and the copies of them on which long series of trials run faster."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tonnage.engine.bindings import Bindings
from tonnage.engine.devices import Devices
from tonnage.engine.filter import Constraints
from tonnage.engine.kernel import Ints
from tonnage.engine.ledger import UP, Ledger, Sizes
from tonnage.engine.plugins import Plugins
from tonnage.engine.score_cache import ScoreCache, new_score_cache
from tonnage.engine.topology import with_own_counts
from tonnage.scheduling.interning import int32s
from tonnage.scheduling.state import DEVICES_BY_NODE

#: Pods seldom follow one of their size in a drain, so a cache that fits the processor's is faster.
_CACHED_SIZES = 64


class EngineArrays(NamedTuple):
    """The first arguments of the kernels that place a snapshot's pods."""

    cache: ScoreCache
    plugins: Plugins
    ledger: Ledger
    sizes: Sizes
    devices: Devices
    constraints: Constraints
    bindings: Bindings

    def for_thread(self) -> "EngineArrays":
        """A copy that shares only what placing pods does not write to."""
        rules, topology, scratch = self.constraints
        return EngineArrays(
            new_score_cache(_CACHED_SIZES, self.cache.scores.shape[1]),
            self.plugins._replace(gathered=copy.deepcopy(self.plugins.gathered)),
            copy.deepcopy(self.ledger),
            self.sizes,
            copy.deepcopy(self.devices),
            Constraints(rules, with_own_counts(topology), copy.deepcopy(scratch)),
            copy.deepcopy(self.bindings),
        )


class Compacted:
    """The arrays with the nodes that are up in front, so that no other is scored.

    Those nodes keep their order, which decides ties. None may come up while this is in use.
    """

    def __init__(self, whole: EngineArrays) -> None:
        _, plugins, ledger, sizes, devices, (rules, topology, scratch), bindings = whole
        is_up = ledger.state == UP
        #: [new index]: the node's own, and the reverse.
        self.order = order = int32s(np.argsort(~is_up, kind="stable"))
        self.position, up = int32s(np.argsort(order)), int(is_up.sum())
        preferences, images = plugins.preferences, plugins.images
        self.arrays = EngineArrays(
            new_score_cache(_CACHED_SIZES, up),
            plugins._replace(
                preferences=preferences._replace(values=preferences.values.take(order, axis=1)),
                images=images._replace(holders=self.position[images.holders]),
            ),
            ledger._replace(
                **{name: getattr(ledger, name).take(order, axis=-1) for name in _LEDGER_BY_NODE}
            ),
            sizes._replace(refusals=sizes.refusals.take(order, axis=1)),
            devices._replace(**{name: getattr(devices, name)[order] for name in DEVICES_BY_NODE}),
            Constraints(
                rules,
                # The counts stay where they are, since the domains keep their numbers.
                topology._replace(
                    domains=topology.domains.take(order, axis=1),
                    node_of=renumbered(topology.node_of, self.position),
                    scopes=topology.scopes.take(order, axis=1),
                ),
                scratch._replace(totals=scratch.totals[:up]),
            ),
            bindings._replace(
                pin=renumbered(bindings.pin, self.position),
                node=renumbered(bindings.node, self.position),
                first=bindings.first[order],
            ),
        )


_LEDGER_BY_NODE = ("allocatable", "requested", "floored", "state")


@contextmanager
def compacted(whole: EngineArrays) -> Iterator[Compacted]:
    """What changes inside the block is written back."""
    compact = Compacted(whole)
    try:
        yield compact
    finally:
        arrays, position = compact.arrays, compact.position
        for name in _LEDGER_BY_NODE:
            getattr(whole.ledger, name)[:] = getattr(arrays.ledger, name).take(position, axis=-1)
        for name in DEVICES_BY_NODE:
            getattr(whole.devices, name)[:] = getattr(arrays.devices, name)[position]
        whole.bindings.node[:] = renumbered(arrays.bindings.node, compact.order)
        whole.bindings.first[:] = arrays.bindings.first[position]
        # The ring of changes has the other numbers, so every cached score must count as stale.
        whole.ledger.version[0] += len(position) + len(whole.ledger.changes)


def renumbered(nodes: Ints, numbers: Ints) -> Ints:
    """-1, and the index after the last, stand for no node and stay as they are."""
    return np.append(numbers, int32s([len(numbers), -1]))[nodes]
