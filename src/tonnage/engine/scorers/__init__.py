"""The packing policies. A module here lists its own in `SCORERS`, and is named in `_MODULES`."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonnage.engine.devices import Devices
from tonnage.engine.kernel import Longs, inline
from tonnage.engine.ledger import Ledger, Sizes
from tonnage.engine.scorers.scorer import Scorer, Setup

_MODULES = ("baselines", "fgd", "kube_scheduler", "waste")

SCORERS: dict[str, Scorer] = {
    scorer.name: scorer
    for module in _MODULES
    for scorer in importlib.import_module(f"{__name__}.{module}").SCORERS
}


class Policy(NamedTuple):
    """The scorer in use. All scorers share one type of this, and so one compilation."""

    #: Its place among the small or the large scorers.
    code: int
    #: A model for each small scorer.
    models: Any
    draws_ties: bool
    draws_gpus: bool
    #: [1]: the state of the random generator.
    random: Longs


def _compiled(*, large: bool) -> list[Scorer]:
    """One scorer for each distinct compiled score."""
    return list({each.score: each for each in SCORERS.values() if each.large == large}.values())


_SMALL, _LARGE = _compiled(large=False), _compiled(large=True)


def new_policy(scorer: Scorer, setup: Setup, seed: int) -> tuple[Policy, Any]:
    """The policy, and the models of the large scorers if it is one of them."""
    unused = setup._replace(pods=np.zeros_like(setup.pods))

    def models(scorers: Sequence[Scorer]) -> tuple[Any, ...]:
        return tuple(
            scorer.prepare(setup) if each.score is scorer.score else each.prepare(unused)
            for each in scorers
        )

    code = [each.score for each in (_LARGE if scorer.large else _SMALL)].index(scorer.score)
    random = np.random.default_rng(seed).integers(2**63, size=1)
    policy = Policy(code, models(_SMALL), scorer.random, scorer.random, random)
    return policy, models(_LARGE) if scorer.large else None


def _switch(scorers: Sequence[Scorer], first: int = 0) -> Callable[..., tuple[float, int]]:
    """A compiled `if` over the scorers from `first` on, since Numba cannot index functions."""
    score = scorers[first].score

    def last(
        code: int, models: Any, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
    ) -> tuple[float, int]:
        return score(models[first], ledger, sizes, devices, size, node)

    if first == len(scorers) - 1:
        return inline(last)
    others = _switch(scorers, first + 1)

    def chosen(
        code: int, models: Any, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
    ) -> tuple[float, int]:
        if code == first:
            return score(models[first], ledger, sizes, devices, size, node)
        return others(code, models, ledger, sizes, devices, size, node)

    return inline(chosen)


_small_score, _large_score = _switch(_SMALL), _switch(_LARGE)


@inline
def policy_score(
    policy: Policy,
    tables: Any,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    size: int,
    node: int,
) -> tuple[float, int]:
    if tables is not None:
        return _large_score(policy.code, tables, ledger, sizes, devices, size, node)
    return _small_score(policy.code, policy.models, ledger, sizes, devices, size, node)
