"""Which workloads the page shows once a team is chosen."""

from collections import defaultdict
from collections.abc import Iterable

from tonnage.report.layout import Team


def namespace_teams(workloads: Iterable[str]) -> list[Team]:
    """For a result that has no groups of its own. A bare name is in no namespace."""
    members: dict[str, dict[str, None]] = defaultdict(dict)
    for workload in workloads:
        if workload.count("/") > 1:
            members[workload.partition("/")[0]][workload] = None
    return [Team(name, list(own)) for name, own in members.items()]
