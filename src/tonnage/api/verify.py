"""`tonnage verify`."""

import dataclasses
from datetime import datetime

from tonnage.api.catalogs import Catalog, open_catalog, unit_rates
from tonnage.api.checks import refuse_if
from tonnage.api.inputs import Inputs, input_list, open_cluster
from tonnage.api.patches import make_patches
from tonnage.api.sizing import sizing_options
from tonnage.api.usage import Usage, open_usage
from tonnage.autoscaling.prices import PriceList
from tonnage.errors import InputError
from tonnage.model.running import keep_to_what_runs
from tonnage.patch.result import Patches
from tonnage.sources.config import read_config
from tonnage.sources.files import PathLike
from tonnage.sources.saved_plan import read_saved_plan
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.usage.history import parse_moment
from tonnage.verifying.result import VerifyResult
from tonnage.verifying.verifier import verify_plan


def verify(
    plan: PathLike,
    cluster: Inputs = (),
    *,
    usage: Usage | None = None,
    since: datetime | str | None = None,
    history: str = "14d",
    catalog: Catalog | None = None,
    rates: str | None = None,
    discount: str | float | None = None,
    patches: bool = False,
    config: PathLike | None = None,
    seed: int = 0,
    table_format: TableFormat | None = None,
) -> VerifyResult[Patches]:
    """Whether a saved `plan` was applied to the `cluster`, what it saved, and what has suffered.

    `plan` is a file with the JSON of `plan` or `recommend`. The usage is judged from `since`, or
    else from where the plan's own ended. With `patches`, the result also holds the edits that
    revert what regressed; nothing is written.
    """
    refuse_if(seed < 0, f"{seed} is negative", "--seed")
    since_ms = None if since is None else round(parse_moment(since, "--since").timestamp() * 1000)
    days, node_rates = sizing_options(history=history).history_days, unit_rates(rates, discount)
    saved, statements = read_saved_plan(plan), read_config(config)
    if usage is None and not input_list(cluster):
        raise InputError("name today's cluster after the plan: a dump, --live or --ecs-cluster")
    today = open_cluster(cluster)
    keep_to_what_runs(today)
    prices = PriceList(open_catalog(catalog, node_rates, today.skipped, table_format), node_rates)
    source = None if usage is None else open_usage(usage, today, days, table_format)
    result = verify_plan(saved, today, source, prices, since_ms=since_ms, days=days, seed=seed)
    made = make_patches(today, result.reverts, None, statements) if patches else None
    return dataclasses.replace(result, patches=made)
