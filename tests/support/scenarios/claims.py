"""Random nodes with ResourceSlices, and pods that claim their devices."""

from tests.support.builders import node, pod
from tests.support.devices import (
    ATTRIBUTES,
    CLASSES,
    DRIVER,
    MODELS,
    claim,
    claim_template,
    device_class,
    device_slice,
    from_template,
    gpu,
    named,
    wanted,
)
from tests.support.scenarios.parts import ZONE, ZONES, Dice, Json, expression, manifest

NIC, FABRIC, MIG = "nic.example.com", "fabric.example.com", "mig.nvidia.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_MEMORY = f'device.capacity["{DRIVER}"].memory'
_BY_MODEL = (
    *(f'{ATTRIBUTES}.productName == "{model}"' for model in MODELS),
    f'{ATTRIBUTES}.productName.lowerAscii().matches("^[ah]100$")',
    f'{_MEMORY}.compareTo(quantity("40Gi")) >= 0',
    f'{_MEMORY}.isLessThan(quantity("50G"))',
    f'{ATTRIBUTES}.cudaComputeCapability.isGreaterThan(semver("8.0.0-rc.1"))',
    f"cel.bind(own, {ATTRIBUTES}, own.cudaComputeCapability.major() in [7, 9])",
    '!has(device.attributes["other.example.com"].broken)',
)
_WITHIN_A_NODE = (f"{ATTRIBUTES}.index % 2 == 0", f"{ATTRIBUTES}.index >= 2")


def generate(seed: int, nodes: int = 40, pods: int = 200, *, plain: bool = False) -> Json:
    """With `plain`, each node has one model and each claim a count, so that amounts say it all."""
    dice = Dice(seed)
    items = [
        *CLASSES,
        *(device_class(name, f'device.driver == "{name}"') for name in (NIC, FABRIC)),
    ]
    items.append(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000))
    for number in range(nodes):
        items += _node(dice, f"node-{number:02}", plain)
    if not plain:
        zone = {"nodeSelectorTerms": [{"matchExpressions": [expression(ZONE, "In", ZONES[0])]}]}
        links = [{"name": f"link-{n}"} for n in range(4)]
        items.append(device_slice("rack", links, FABRIC, nodeSelector=zone))
    kinds = [_claim(dice, plain) for _ in range(pods // 4)]
    items += [claim_template(f"t{n}", *each, match=match) for n, (each, match) in enumerate(kinds)]
    shared = [] if plain else [claim(f"shared-{n}", wanted(n % 2 + 1)) for n in range(5)]
    items += shared
    for number in range(pods):
        chosen = dice.sample(range(len(kinds)), 2 if dice.chance(0.1) else 1)
        claims = [from_template(f"t{n}") for n in chosen]
        if shared and dice.chance(0.12):
            claims[0] = named(dice.choice(shared)["metadata"]["name"])
        spec = {"nodeSelector": {ZONE: dice.choice(ZONES)}} if dice.chance(0.15) else {}
        made = pod(f"pod-{number:03}", dice.choice("1248"), resourceClaims=claims, **spec)
        items.append({"apiVersion": "v1", **made})
    # These lack CPU, and may preempt for it. No victim's devices count.
    for count in (8, 1):
        items.append(claim_template(name := f"urgent-{count}", wanted(count)))
        made = pod(name, "32", priorityClassName="high", resourceClaims=[from_template(name)])
        items.append({"apiVersion": "v1", **made})
    return {"kind": "List", "items": items}


def _node(dice: Dice, name: str, plain: bool) -> list[Json]:
    made = {"apiVersion": "v1", **node(name, "32", "256Gi", {ZONE: dice.choice(ZONES)})}
    models = [dice.choice(list(MODELS))] * dice.choice((0, 2, 4, 8, 8, 8))
    if not plain and dice.chance(0.3):
        models = [dice.choice(list(MODELS)) for _ in models]
    devices = [gpu(index, model) for index, model in enumerate(models)]
    if dice.chance(0.25):
        profiles = ["1g.5gb"] * 4 + ["3g.20gb"]
        devices += [gpu(10 + n, type="mig", profile=each) for n, each in enumerate(profiles)]
    items = [made, device_slice(name, devices, generation=2)]
    if dice.chance(0.2):
        items.append(device_slice(name, [gpu(index, "H100") for index in range(20, 28)]))
    if dice.chance(0.5):
        roots = [{PCIE_ROOT: {"string": f"pci{n}"}} for n in range(3)]
        nics = [{"name": f"nic-{n}", "attributes": each} for n, each in enumerate(roots)]
        items.append(device_slice(name, nics, NIC))
    return items


def _gpus(dice: Dice, plain: bool) -> Json:
    expressions = dice.sample(_BY_MODEL, dice.choice((0, 1, 1, 2)))
    if not plain and dice.chance(0.2):
        expressions.append(dice.choice(_WITHIN_A_NODE))
    return wanted(dice.choice((1, 1, 1, 2, 2, 4)), *expressions)


def _claim(dice: Dice, plain: bool) -> tuple[list[Json | list[Json]], str | None]:
    """Its requests, and the attribute that must match."""
    gpus, nic = _gpus(dice, plain), wanted(1, of=NIC)
    profile = f'{ATTRIBUTES}.profile == "{dice.choice(("1g.5gb", "3g.20gb"))}"'
    options = [([gpus], None)] * 4 + [([gpus, nic], None), ([wanted(1, profile, of=MIG)], None)]
    if not plain:
        options += [
            ([gpus, _gpus(dice, plain)], None),
            ([[_gpus(dice, plain), gpus, wanted(1, of=MIG)]], None),
            ([wanted("All", dice.choice(_BY_MODEL + _WITHIN_A_NODE))], None),
            ([wanted(2)], dice.choice((PCIE_ROOT, f"{DRIVER}/productName"))),
            ([wanted(dice.choice((1, 2))), nic], PCIE_ROOT),
            ([wanted(2, of=MIG)], None),
            dice.choice(
                [
                    ([wanted(1, of=FABRIC), gpus], None),
                    ([wanted(1, of="none")], None),
                    ([wanted(1, f"{ATTRIBUTES}.absent == 1")], None),
                ]
            ),
        ]
    return dice.choice(options)
