"""`tonnage plan`: the answer first, then the changes, the nodes, and the evidence."""

from tonnage.patch.result import Patches
from tonnage.planning.result import PlanResult
from tonnage.report.layout import Block, Notes, Report, left_out
from tonnage.report.views.patches import patch_blocks
from tonnage.report.views.plan import answer, changes, fargate, nodes, risks

_SAMPLE = "Sample: a generated cluster with invented usage and prices. Nothing here is yours."


def view(result: PlanResult[Patches]) -> Report:
    recommendations = changes.recommendations(result)
    blocks: list[Block] = [
        fargate.totals(result) if result.method == "fargate" else answer.totals(result),
        risks.unplaced(result),
        risks.exposures(result),
        *answer.savings(result),
        nodes.node_map(result),
        changes.largest(result),
        fargate.services(result),
        nodes.types(result),
        *nodes.consolidation(result),
        *risks.replay(result),
        *risks.pooling(result),
        changes.gallery(result),
        recommendations,
        changes.findings(result),
        *patch_blocks(result.patches, detail=result.sample),
        risks.warnings(result),
        Notes("Not modelled", [str(each) for each in result.unmodelled], "warning"),
        Notes("Assumptions", result.assumptions, "muted"),
        left_out(result.skipped),
    ]
    banner = _SAMPLE if result.sample else ""
    headline, figures = (
        answer.headline(result) + answer.replay_warning(result),
        answer.figures(result),
    )
    if result.method == "fargate":
        headline = fargate.headline(result) + answer.replay_warning(result)
        figures = [each for each in figures if each.label != "Nodes"]
    return Report("tonnage plan", headline, blocks, recommendations, figures, banner)
