import json
from contextlib import suppress

import atheris

from fuzz.harness import fuzz

with atheris.instrument_imports(include=["tonnage"]):
    from tonnage.errors import InputError
    from tonnage.sources.documents.splitting import parse_documents
    from tonnage.sources.manifests import ClusterReader

CONTAINER = {"name": "a", "resources": {"requests": {"cpu": "1", "memory": 5}}}
POD = {"kind": "Pod", "apiVersion": "v1", "metadata": {"name": "a"}}
POD["spec"] = {"containers": [CONTAINER]}
SEEDS = [
    json.dumps({"kind": "List", "items": [POD, {"spec": {}, "kind": "Node"}]}, indent=1),
    json.dumps(POD) * 2,
    "%YAML 1.1\n---\nkind: Deployment\napiVersion: apps/v1\nmetadata: &m {name: a}\nspec:\n"
    "  replicas: 0x2\n  template:\n    metadata: {<<: *m}\n    spec:\n      containers:\n"
    "      - name: !!str a\n        resources: {limits: {cpu: 1_0, memory: 1e3}}\n...\n",
    "Resources:\n  T:\n    Type: AWS::ECS::TaskDefinition\n    Properties:\n"
    "      ContainerDefinitions:\n      - {Name: !Sub '${A}', Cpu: !Ref B}\n",
    "services:\n  a:\n    image: ${A:-b}\n    cpus: 1.5\n    command: >\n      a b\n",
]


def read(data: bytes) -> None:
    reader = ClusterReader(tolerant=True)
    for document in parse_documents(data, "file"):
        if not isinstance(document, InputError):
            reader.read_document(document)
    with suppress(InputError):
        reader.finish()


fuzz(read, SEEDS)
