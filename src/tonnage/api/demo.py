"""`tonnage demo`."""

import dataclasses
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tonnage.allocation.groups import NAMESPACE
from tonnage.api.plan import plan_cluster
from tonnage.api.sizing import sizing_options
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.config import NO_CONFIG
from tonnage.patch.result import Patches
from tonnage.planning.options import PlanOptions
from tonnage.planning.result import PlanResult
from tonnage.planning.usage_history import read_history
from tonnage.sample import export as files
from tonnage.sources.catalog import read_catalog
from tonnage.sources.documents.splitting import parse_documents
from tonnage.sources.files import PathLike
from tonnage.sources.manifests import ClusterReader
from tonnage.sources.usage.table import UsageTable


def demo(*, export: PathLike | None = None, seed: int = 0) -> PlanResult[Patches]:
    """`plan` on a generated sample cluster. `export` is a folder to keep its input files in."""
    if seed < 0:
        raise InputError(f"{seed} is negative", "--seed")
    with ExitStack() as stack:
        folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory()) if export is None else export
        )
        files.write_sample(folder, seed)
        cluster = _read_dump(folder / files.CLUSTER)
        catalog = read_catalog(folder / files.CATALOG, cluster.skipped)
        history = read_history(
            UsageTable(folder / files.USAGE),
            cluster,
            sizing_options(),
            for_replay=True,
            for_groups=True,
        )
    options = PlanOptions(catalog=catalog, surge=True, by=NAMESPACE)
    result = plan_cluster(cluster, history, options, NO_CONFIG, patches=True)
    return dataclasses.replace(result, sample=True)


def _read_dump(path: Path) -> Cluster:
    """Under a name that does not change with the temporary folder."""
    reader = ClusterReader()
    for document in parse_documents(path.read_bytes(), f"(sample {path.name})"):
        if isinstance(document, InputError):
            raise document
        reader.read_document(document)
    return reader.finish()
