"""The objects of dynamic resource allocation as plain dicts, and its controller's part."""

from tests.support.kube_api import object_path

API = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
MODELS = {"T4": ("16Gi", "7.5.0"), "A100": ("40Gi", "8.0.0"), "H100": ("80Gi", "9.0.0")}


def api_object(kind, name, spec, namespace=None):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": API, "kind": kind, "metadata": metadata, "spec": spec}


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name, *expressions):
    return api_object("DeviceClass", name, {"selectors": selectors(*expressions)})


CLASSES = [
    device_class(name, f'device.driver == "{DRIVER}" && {ATTRIBUTES}.type == "{kind}"')
    for name, kind in ((DRIVER, "gpu"), ("mig.nvidia.com", "mig"))
]


def gpu(index, model="A100", **strings):
    memory, capability = MODELS[model]
    strings = {"type": "gpu", "productName": model, **strings}
    attributes = {name: {"string": value} for name, value in strings.items()} | {
        "index": {"int": index},
        "cudaComputeCapability": {"version": capability},
        "resource.kubernetes.io/pcieRoot": {"string": f"pci{index // 2}"},
    }
    capacity = {"memory": {"value": memory}}
    return {"name": f"gpu-{index}", "attributes": attributes, "capacity": capacity}


def device_slice(node, devices, driver=DRIVER, generation=1, **where):
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "pool": pool, "devices": devices, **(where or {"nodeName": node})}
    return api_object("ResourceSlice", f"{node}-{driver}-{generation}", spec)


def wanted(count=1, *expressions, of=DRIVER):
    """`count` may be `All`."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount}


def claim_spec(*requests, match=None):
    """A list of requests is tried in order."""
    entries = [
        {"firstAvailable": [{"name": f"a{n}", **one} for n, one in enumerate(each)]}
        if isinstance(each, list)
        else {"exactly": each}
        for each in requests
    ]
    named = [{"name": f"r{n}", **each} for n, each in enumerate(entries)]
    constraints = [{"matchAttribute": match}] if match else []
    return {"devices": {"requests": named, "constraints": constraints}}


def claim_template(name, *requests, match=None):
    spec = {"spec": claim_spec(*requests, match=match)}
    return api_object("ResourceClaimTemplate", name, spec, "default")


def claim(name, *requests, match=None, on=None, holding=()):
    made = api_object("ResourceClaim", name, claim_spec(*requests, match=match), "default")
    if on:
        results = [{"request": "r0", "driver": DRIVER, "pool": on, "device": d} for d in holding]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
        allocation = {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [term]},
        }
        made["status"] = {"allocation": allocation}
    return made


def from_template(name):
    return {"name": name, "resourceClaimTemplateName": name}


def named(name):
    return {"name": name, "resourceClaimName": name}


def create_device_claims(api, pod):
    """As the resource claim controller does for each of a pod's templates."""
    name, namespace, statuses = pod["metadata"]["name"], pod["metadata"]["namespace"], []
    for entry in pod["spec"].get("resourceClaims", ()):
        if template := entry.get("resourceClaimTemplateName"):
            path = object_path(api_object("ResourceClaimTemplate", template, {}, namespace))
            spec = api.call("GET", path)["spec"]["spec"]
            made = api_object("ResourceClaim", f"{name}-{entry['name']}", spec, namespace)
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
            made["metadata"]["ownerReferences"] = [{**owner, "uid": pod["metadata"]["uid"]}]
            api.create(made)
            statuses.append({"name": entry["name"], "resourceClaimName": made["metadata"]["name"]})
    if statuses:
        status = {"status": {"resourceClaimStatuses": statuses}}
        api.call("PATCH", f"{object_path({'kind': 'Pod', **pod})}/status", status)
