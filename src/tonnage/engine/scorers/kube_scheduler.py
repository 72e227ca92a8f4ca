"""kube-scheduler's two resource scores, as packing policies."""

from tonnage.engine.devices import TIGHTEST, Devices
from tonnage.engine.kernel import inline
from tonnage.engine.ledger import Ledger, Sizes
from tonnage.engine.resource_scores import MOST_ALLOCATED, ResourceScoring, general_score
from tonnage.engine.scorers.scorer import Scorer, Setup


@inline
def _score(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    return general_score(scoring, ledger, sizes, size, node), TIGHTEST


def _most_allocated(setup: Setup) -> ResourceScoring:
    return setup.scoring._replace(strategy=MOST_ALLOCATED)


#: Follows the profile in the setup, which is kube-scheduler's default unless one is given.
BY_PROFILE = Scorer("least-allocated", lambda setup: setup.scoring, _score, large=True)
SCORERS = (BY_PROFILE, Scorer("most-allocated", _most_allocated, _score, large=True))
