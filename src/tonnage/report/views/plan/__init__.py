"""The report of `plan`: the answer first, then the changes, the nodes, and the evidence."""

from tonnage.patch.result import Patches
from tonnage.planning.result import PlanResult
from tonnage.report.layout import Block, Notes, Report, left_out
from tonnage.report.views.groups import with_groups
from tonnage.report.views.patches import patch_blocks
from tonnage.report.views.plan import autoscaled, costs, fargate, nodes, risks, steps, workloads
from tonnage.report.views.recommendations import address_notes

_SAMPLE = "Sample: a generated cluster with invented usage and prices. Nothing here is yours."


def view(result: PlanResult[Patches]) -> Report:
    recommendations = workloads.recommendations(result)
    on_fargate, replays = result.method == "fargate", result.autoscaling
    totals = costs.totals(result, autoscaled.rows(replays) if replays else ())
    blocks: list[Block] = [
        Notes("In doubt", [each.reason for each in result.doubts], "warning", 6),
        fargate.totals(result) if on_fargate else totals,
        *([*autoscaled.charts(replays), autoscaled.pools(replays)] if replays else ()),
        risks.unplaced(result),
        risks.uncovered_failures(result),
        *costs.savings(result),
        nodes.node_map(result),
        workloads.largest(result),
        fargate.services(result),
        nodes.types(result),
        *steps.blocks(result),
        *(autoscaled.options(replays) if replays else nodes.consolidation(result)),
        workloads.left_alone(result),
        *risks.replay(result),
        *risks.memory_overcommit(result),
        workloads.gallery(result),
        recommendations,
        workloads.findings(result),
        address_notes(result.recommendations),
        *patch_blocks(result.patches, detail=result.sample),
        risks.warnings(result),
        Notes("Not modelled", [str(each) for each in result.unmodelled], "warning"),
        Notes("Assumptions", result.assumptions, "muted"),
        left_out(result.skipped),
    ]
    banner = _SAMPLE if result.sample else ""
    if replays:
        headline = autoscaled.headline(result, replays)
    else:
        headline = (fargate if on_fargate else costs).headline(result)
    headline += costs.replay_warning(result) + costs.caveats(result)
    figures = [
        each for each in costs.figures(result) if not (on_fargate and each.label == "Instances")
    ]
    report = Report("tonnage plan", headline, blocks, recommendations, figures, banner)
    return with_groups(report, result)
