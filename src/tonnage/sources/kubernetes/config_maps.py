"""ConfigMaps, which may hold a container's heap size among its variables."""

from typing import Any

from tonnage.model.cluster import Cluster
from tonnage.model.container import Unresolved
from tonnage.model.selectors import ApiStruct
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import text

#: A longer value is a file, such as a dashboard, and not a variable.
_MAX_VALUE_LENGTH = 10_000


class _ConfigMap(ApiStruct, frozen=True):
    """Any shape will do, since one that is not understood only leaves its variables unknown."""

    metadata: Any = None
    data: Any = None


def add_config_map(document: Document, cluster: Cluster) -> None:
    read = document.decode(_ConfigMap)
    if not (isinstance(read.metadata, dict) and isinstance(read.data, dict)):
        return
    name = text(read.metadata.get("namespace") or "default"), text(read.metadata.get("name", ""))
    known = cluster.config_maps.setdefault(name, {})
    for key, value in read.data.items():
        is_variable = isinstance(value, wire.Scalar) and len(text(value)) <= _MAX_VALUE_LENGTH
        # Where environments define it differently, the one in use is not known.
        if not is_variable or known.setdefault(str(key), text(value)) != text(value):
            known[str(key)] = Unresolved()
