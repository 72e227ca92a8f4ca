"""The arrays in which Kueue's kinds of job wait, and which of them fare alike."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from tonnage.engine.events.state import ACTIVE, NONE, SUBQUEUE, Records
from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.kueue.state import CLASSES, NO_CLASS, OWN, SPAN, Lines, Quotas


def new_lines(
    quotas: Quotas, kinds: Records, choices: Records, asks: Floats, options: Longs, scarce: Longs
) -> Lines:
    """Also sets each kind's `class_bit`. `scarce` has the resources that tell classes apart."""
    holders, resources = quotas.lendable.shape
    least, totals = np.zeros((len(kinds), 2, resources + 1)), np.zeros((len(kinds), resources))
    least[:, OWN, resources] = -kinds["priority"]
    # Which flavors a choice may take and which resources it asks for, and how much of the scarce.
    listed, places = options.tolist(), choices[["first_option", "options"]].tolist()
    flavors = [tuple(listed[first : first + count]) for first, count in places]
    stated = np.hstack([asks > 0, asks[:, scarce]]).tolist()
    likeness = [(one, *other) for one, other in zip(flavors, stated, strict=True)]
    for position in range(kinds["choices"].max(initial=0)):
        has = kinds["choices"] > position
        asked = asks[kinds["first_choice"][has] + position]
        least[has, OWN, :resources] = np.maximum(least[has, OWN, :resources], asked)
        totals[has] += asked
    varied = np.zeros((holders, quotas.cells.shape[1]))
    for queue in np.unique(kinds["queue"]).tolist():
        members = np.flatnonzero(kinds["queue"] == queue)
        own = kinds[members]
        spans = zip(
            *(own[n].tolist() for n in ("priority", "first_choice", "choices")), strict=True
        )
        keys = [(priority, *likeness[first : first + count]) for priority, first, count in spans]
        bits = _class_bits(keys)
        # Where a job may preempt its equals, its age matters too.
        kinds["class_bit"][members] = np.where(
            own["queue_ceiling"] == own["priority"], NO_CLASS, bits
        )
        if len(set(bits)) < len(members):
            most = totals[members].max(axis=0)
            most[scarce] = 0
            by_flavor = varied[queue].reshape(-1, resources)
            for usable, *amounts in {each for key in set(keys) for each in key[1:]}:
                for flavor in set(usable) - {NONE}:
                    asked = most * amounts[:resources]
                    by_flavor[flavor] = np.maximum(by_flavor[flavor], asked)
    roots = np.zeros(holders, SUBQUEUE)
    roots["root"] = roots["first"] = NONE
    return Lines(
        roots=roots,
        nodes=np.zeros(len(kinds), ACTIVE),
        spans=np.zeros((len(kinds), 2), SPAN),
        least=least,
        varied=varied,
        reach=np.zeros((holders, 2, resources)),
    )


def _class_bits(likenesses: Sequence[Hashable]) -> list[int]:
    """The largest classes each get a bit."""
    largest = Counter(likenesses).most_common(CLASSES)
    bits = {likeness: 1 << number for number, (likeness, _) in enumerate(largest)}
    return [bits.get(each, NO_CLASS) for each in likenesses]
