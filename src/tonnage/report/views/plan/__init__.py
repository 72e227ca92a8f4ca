"""The report of `plan`: the answer and its doubts, what to change, and whether that is safe."""

from collections.abc import Sequence
from dataclasses import replace

from tonnage.patch.result import Patches
from tonnage.planning.result import PlanResult
from tonnage.report.layout import (
    Block,
    NextCommand,
    Notes,
    Paragraph,
    Report,
    Team,
    in_doubt,
    in_tab,
    left_out,
    shown_in,
)
from tonnage.report.views import patches
from tonnage.report.views.groups import finance_sheet, for_team, groups_table
from tonnage.report.views.plan import autoscaled, costs, fargate, nodes, risks, steps, workloads
from tonnage.report.views.plan.figures import Tally, figures
from tonnage.report.views.plan.tabs import RISKS, SAVINGS, STEPS, TEAMS, WORKLOADS
from tonnage.report.views.plan.teams import Teams
from tonnage.report.views.recommendations import address_notes, warning_notes

_SAMPLE = "Sample: a generated cluster with invented usage and prices. Nothing here is yours."


def view(result: PlanResult[Patches]) -> Report:
    containers = workloads.recommendations(result)
    teams = Teams(result)
    choices = teams.choices()
    nodes_tab = f"{result.nouns.node.title()}s"
    blocks = [
        *in_tab(RISKS, *_against_the_headline(result)),
        *([shown_in("summary", groups_table(result))] if result.by else []),
        *_savings(result, teams),
        *in_tab(STEPS, *_steps(result)),
        *in_tab(RISKS, *_safety(result)),
        *in_tab(TEAMS, teams.table(), teams.chart()),
        *in_tab(WORKLOADS, teams.workloads(), workloads.gallery(result), containers),
        *_patches(result),
        *in_tab(nodes_tab, *_nodes(result, choices)),
        *in_tab(RISKS, *_small_print(result)),
    ]
    before = result.before.hourly_cost if result.before else None
    report = Report(
        "tonnage plan",
        _headline(result) + costs.replay_warning(result) + costs.caveats(result),
        blocks,
        finance_sheet(result) if result.by else containers,
        figures(result, before, result.after.hourly_cost, Tally.of(result)),
        _SAMPLE if result.sample else "",
        [SAVINGS, STEPS, RISKS, TEAMS, WORKLOADS, nodes_tab],
        choices,
        _next_commands(result),
    )
    if result.team is None:
        return report
    return replace(for_team(report, result), figures=choices[0].figures if choices else ())


def _headline(result: PlanResult[Patches]) -> str:
    if result.autoscaling:
        return autoscaled.headline(result, result.autoscaling)
    return fargate.headline(result) if result.method == "fargate" else costs.headline(result)


def _against_the_headline(result: PlanResult[Patches]) -> list[Block]:
    return [
        in_doubt(result.doubts),
        risks.unplaced(result),
        risks.uncovered_failures(result),
        *([autoscaled.limits(result.autoscaling)] if result.autoscaling else []),
    ]


def _savings(result: PlanResult[Patches], teams: Teams) -> list[Block]:
    replays, waterfall = result.autoscaling, costs.waterfall(result, teams.waterfalls())
    if result.team is not None:
        waterfall = replace(waterfall, bars=waterfall.by_team.get(result.team, []))
    if result.method == "fargate":
        totals = fargate.totals(result)
    else:
        totals = costs.totals(result, autoscaled.rows(replays) if replays else ())
    return [
        shown_in("verbose" if result.by else "always", waterfall),
        *([] if replays else costs.beyond_the_scheduler(result)),
        *(autoscaled.charts(replays) if replays else ()),
        shown_in(
            "verbose" if result.by and not result.team else "always", workloads.largest(result)
        ),
        fargate.services(result),
        shown_in("verbose" if waterfall.bars else "always", totals),
    ]


def _steps(result: PlanResult[Patches]) -> list[Block]:
    return [
        steps.summary(result),
        warning_notes(result.recommendations),
        steps.every_step(result),
        workloads.left_alone(result),
        address_notes(result.recommendations),
        *([autoscaled.options(result.autoscaling)] if result.autoscaling else []),
    ]


def _safety(result: PlanResult[Patches]) -> list[Block]:
    return [
        risks.verdict(result),
        risks.more_evictions(result),
        *risks.replay(result),
        *risks.memory_overcommit(result),
    ]


def _patches(result: PlanResult[Patches]) -> list[Block]:
    """The steps have the commands, and in the plan's own order."""
    if (found := result.patches) is None:
        return []
    counts = Paragraph(patches.summary(found) if found.files else "", shown="summary")
    return [
        counts,
        *in_tab(STEPS, shown_in("verbose", patches.parts_table(found))),
        *in_tab(STEPS, *patches.notes_and_diff(found)),
        *in_tab(WORKLOADS, shown_in("verbose", patches.changes_table(found))),
    ]


def _nodes(result: PlanResult[Patches], teams: Sequence[Team]) -> list[Block]:
    pools = [autoscaled.pools(result.autoscaling)] if result.autoscaling else []
    types = nodes.types(result)
    return [nodes.node_map(result, teams), *pools, types, *nodes.consolidation(result)]


def _small_print(result: PlanResult[Patches]) -> list[Block]:
    """What is not modelled is among the doubts too."""
    unmodelled = [str(each) for each in result.unmodelled]
    return [
        workloads.findings(result),
        Notes("Not modelled", unmodelled, "warning", shown="verbose"),
        Notes("Assumptions", result.assumptions, "muted", shown="verbose"),
        left_out(result.skipped),
    ]


def _next_commands(result: PlanResult[Patches]) -> list[NextCommand]:
    if result.sample:
        return [
            NextCommand("see the whole plan on a page", "--html plan.html"),
            NextCommand("plan your own cluster", "tonnage plan --live --html plan.html"),
        ]
    if not (result.daily_usage or result.changes):
        purpose = "size the requests from their usage, in a table or on a server (see --help)"
        return [NextCommand(purpose, "--usage FILE")]
    return patches.next_commands(result.patches) if result.changes else []
