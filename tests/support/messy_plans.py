"""tonnage's plans for a generated cluster, and what the independent check finds in them."""

import tonnage
from tests.support.check_plan import catalog_faults, faults_of
from tests.support.messy_cluster import catalog_rows, write_cluster

#: Each pool has three nodes or more, so this gives about 25.
SMALL_CLUSTER_NODES = 14


def plan_of(folder, catalog):
    offered = folder / "catalog.csv" if catalog else None
    dump, usage = folder / "cluster.json", folder / "usage.parquet"
    return tonnage.plan(dump, usage=usage, catalog=offered).to_dict()


def checked_plans(folder, nodes, seed, without=()):
    """Yields the plan and its faults, without a catalogue and then with one."""
    items = write_cluster(folder, nodes, seed, without)
    plain = plan_of(folder, catalog=False)
    yield plain, faults_of(items, plain)
    offered = plan_of(folder, catalog=True)
    yield offered, faults_of(items, offered, catalog_rows()) | catalog_faults(offered, plain)
