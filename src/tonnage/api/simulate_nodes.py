"""The nodes that `tonnage simulate` runs jobs on, and their layouts."""

from collections.abc import Iterable, Sequence

from tonnage.api.inputs import open_cluster
from tonnage.model.job import JobLog
from tonnage.model.node import MAX_NODES, Node, NodeType
from tonnage.model.resources import UNLIMITED
from tonnage.model.scenario import Scenario
from tonnage.simulation import options
from tonnage.simulation.layouts import Layout
from tonnage.simulation.options import Duration, Figures, refuse
from tonnage.simulation.study import Work
from tonnage.sources import openb
from tonnage.sources.files import PathLike
from tonnage.sources.node_spec import parse_node_types
from tonnage.sources.sniffing import is_table
from tonnage.sources.tables.table import TableFile


def node_types_of(specs: str | Iterable[str], file: PathLike | None, work: Work) -> list[NodeType]:
    types = parse_node_types(specs, default_pods=UNLIMITED)
    refuse(types and file, "choose this or --node-file", "--nodes")
    if not (types or file) and isinstance(work, Scenario):
        types = parse_node_types(work.nodes, default_pods=UNLIMITED, flag=f"{work.source}: nodes")
    too_many = sum(each.count or 1 for each in types) > MAX_NODES
    refuse(too_many, f"the limit is {MAX_NODES:,} nodes in all", "--nodes")
    return types


def described_nodes(file: PathLike | None, log: JobLog) -> list[Node]:
    if file is None:
        refuse(not log.nodes, "say what the jobs run on, as in count=8,gpu=8", "--nodes")
        return list(log.nodes)
    if is_table(file):
        return openb.read_nodes(TableFile(file))
    nodes = [node for node in open_cluster(file).nodes if not node.cordoned]
    refuse(not nodes, "has no schedulable nodes", str(file))
    return nodes


def layouts_of(
    pool: list[Node],
    split: Sequence[Duration],
    partition: Figures,
    work: Work,
    teams: Sequence[str],
) -> list[Layout]:
    asked = split or (work.split if isinstance(work, Scenario) else ())
    factors = options.split_factors([str(each) for each in asked], len(pool))
    parts = options.partition_sizes(partition, teams, len(pool))
    layouts = [Layout(pool, factor) for factor in factors or [1]]
    return [*layouts, Layout(pool, partitions=parts)] if parts else layouts
