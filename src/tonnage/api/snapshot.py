"""`tonnage snapshot`."""

from datetime import UTC, datetime
from pathlib import Path

from tonnage.api.inputs import Inputs, input_list, read_inputs
from tonnage.errors import InputError
from tonnage.model.snapshot import KindCount, SnapshotResult
from tonnage.output_files.guard import Output, claim_outputs
from tonnage.output_files.kinds import SNAPSHOT
from tonnage.sources.files import STDIN, PathLike
from tonnage.sources.kubernetes.snapshot import FORMAT
from tonnage.sources.kubernetes.snapshot_writer import SnapshotWriter


def snapshot(inputs: Inputs, *, to: PathLike) -> SnapshotResult:
    """Save what tonnage needs from a cluster to one file, which every command accepts.

    It holds no Secrets or ConfigMaps, and of annotations, commands and environments only the
    settings that tonnage acts on. Names, labels and image names stay.

    Parameters
    ----------
    inputs
        A `LiveCluster`, or Kubernetes manifests and dumps, or both.
    to
        The file to write. It is gzipped if its name ends in `.gz`.
    """
    sources, path = input_list(inputs), Path(to)
    if not sources:
        raise InputError("nothing to save; pass --live, --context NAME, or files")
    if str(path) == STDIN or path.is_dir():
        raise InputError("name a file to write, as in cluster.json.gz", "--to")
    taken_at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    writer = SnapshotWriter()
    with claim_outputs([Output(path, SNAPSHOT, "--to")], sources):
        read_inputs(sources, writer)
    counts = writer.counts()
    if not counts:
        raise InputError("nothing to save: the input has no Kubernetes object that tonnage reads")
    writer.save(path, taken_at)
    objects = [KindCount(kind, count) for kind, count in counts.most_common()]
    size = path.stat().st_size
    return SnapshotResult(str(path), FORMAT, taken_at, size, objects, writer.left_out())
