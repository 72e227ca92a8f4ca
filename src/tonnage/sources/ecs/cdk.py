"""What shows that CDK wrote a template: its stack, and the construct behind each resource."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tonnage.model.origin import Origin, Rendering
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.documents.referenced import documents_of

_PATH = "aws:cdk:path"
_SUFFIX = ".template.json"


def is_synthesised(template: dict[str, Any], file: str) -> bool:
    """Its metadata can be turned off, and its folder renamed."""
    resources, parameters = template["Resources"], template.get("Parameters")
    return (
        "cdk.out" in Path(file).absolute().parts
        or "CDKMetadata" in resources
        or (isinstance(parameters, dict) and "BootstrapVersion" in parameters)
        or any(map(_construct, resources.values()))
    )


def construct_origin(resource: Cursor, logical_id: str) -> Origin:
    construct = _construct(resource.value) or logical_id
    return replace(resource.origin, rendered_from=Rendering("cdk", construct))


def _construct(resource: object) -> str | None:
    """The last step of a path is the low-level resource, which the user's code does not name."""
    match resource:
        case {"Metadata": dict(metadata)} if isinstance(path := metadata.get(_PATH), str):
            return path.removesuffix("/Resource").removesuffix("/Service")
    return None


def stack_name(file: str) -> str | None:
    """None for a nested stack, whose name CloudFormation makes up."""
    path = Path(file)
    if path.name.endswith(f".nested{_SUFFIX}") or not path.name.endswith(_SUFFIX):
        return None
    manifest = path.with_name("manifest.json")
    for document in documents_of(manifest) if manifest.is_file() else ():
        for name, artifact in Cursor(document.data, document.origin)["artifacts"].entries():
            if artifact["properties"]["templateFile"].text() == path.name:
                return artifact["properties"]["stackName"].text() or name
    return path.name.removesuffix(_SUFFIX)
