"""Google Cloud's and Azure's price lists on a loopback server, and discounts."""

import csv
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

import tonnage
from tests.support import autoscaled as auto
from tests.support.builders import workload, write_list
from tests.support.shared import shared
from tonnage.api.catalogs import open_catalog
from tonnage.model.allocatable import cloud_allocatable
from tonnage.model.node_labels import type_labels
from tonnage.model.prices import UnitRates
from tonnage.model.resources import CPU, MIB


def machine(cpu, ram, hour, **more):
    cost = {"us-central1": {"hour": hour, "hour_spot": hour / 4}, "asia-east1": {"hour": 9}}
    return {"cpu": cpu, "ram": ram, "cost": cost, **more}


def size(name, vcpu, memory, price, **more):
    offers = {"linux": {"ondemand": str(price), "spot_min": price / 5}, "windows": {"ondemand": 9}}
    return {
        "instance_type": name.lower().replace(" ", ""),
        "pretty_name": name,
        "vcpu": vcpu,
        "memory": memory,
        "GPU": "0",
        "pricing": {"us-east": offers, "us-east-2": {"windows": {"ondemand": 9}}},
        "regions": {"us-east": "East US", "us-east-2": "East US 2"},
        **more,
    }


MACHINES = {
    "e2-medium": machine(1, 4, 0.03),
    "n2-standard-4": machine(4, 16, 0.2),
    "t2a-standard-4": machine(4, 16, 0.15),
    "g2-standard-24": machine(24, 96, 2, l4=2),
    "g4-standard-12": machine(12, 45, 1.1, rtx6000=0.25),
    "f1-micro": machine(1, 0.6, 0.01),
}
SIZES = [
    size("D4s v5", 4, 16, 0.192, pretty_name_azure="Standard D4s v5"),
    size("D4ps v5", 4, 16, 0.154),
    size("E8-4ds v5", 8, 64, 0.576),
    size("F1", 1, 2, 0.05),
    size("ND96amsr A100 v4", 96, 1900, 32.77, GPU="8x 80GB A100 (NVlink)"),
    size("NV4as v4", 4, 14, 0.233, GPU="1/8th MI25 (2GB VRAM)"),
    size("NP10s", 10, 168, 1.65, GPU="1X U250"),
    {"pretty_name": "Retired", "vcpu": 2, "memory": 4, "pricing": None, "regions": {}},
]
PAGES = {
    "/gcp": yaml.safe_dump({"compute": {"instance": MACHINES}}).encode(),
    "/azure": json.dumps(SIZES).encode(),
    "/portal": b"<html>Sign in</html>",
}


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.send_response(302 if path == "/moved" else 200 if path in PAGES else 404)
        self.send_header("Location", "/gcp")
        self.end_headers()
        self.wfile.write(PAGES.get(path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    server = HTTPServer(("127.0.0.1", 0), Pages)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def fetched(settings, skipped=None):
    types = open_catalog(settings, UnitRates(), [] if skipped is None else skipped, None)
    return {each.name: each for each in types}


def table(name):
    with gzip.open(shared(f"prices/{name}.csv.gz"), "rt") as file:
        return list(csv.DictReader(file))


def test_googles_types(url):
    types = fetched(tonnage.GcpCatalog("us-central1", url=f"{url}/gcp"))
    assert types.keys() == MACHINES.keys() - {"f1-micro"}
    assert (types["n2-standard-4"].hourly_price, types["n2-standard-4"].price(True)) == (0.2, 0.05)
    assert [name for name, each in types.items() if each.arch == "arm64"] == ["t2a-standard-4"]
    assert cloud_allocatable(types["e2-medium"])[CPU] == 940
    assert types["g4-standard-12"].gpu_name == "rtx6000-1of4"
    labels = type_labels(types["g2-standard-24"])
    assert labels["cloud.google.com/gke-accelerator"] == "nvidia-l4"
    assert labels["karpenter.k8s.gcp/instance-family"] == "g2"
    assert labels["karpenter.k8s.gcp/instance-gpu-count"] == "2"


def test_azures_sizes(url):
    skipped = []
    types = fetched(tonnage.AzureCatalog("eastus", url=f"{url}/azure"), skipped)
    assert {name: (each.vcpu, each.arch, each.gpu_name) for name, each in types.items()} == {
        "Standard_D4s_v5": (4, "amd64", ""),
        "Standard_D4ps_v5": (4, "arm64", ""),
        "Standard_E8-4ds_v5": (4, "amd64", ""),
        "Standard_ND96amsr_A100_v4": (96, "amd64", "a100"),
        "Standard_NV4as_v4": (4, "amd64", "mi25-1of8"),
    }
    assert types["Standard_NV4as_v4"].allocatable["amd.com/gpu"] == 1
    assert types["Standard_D4s_v5"].spot_hourly_price == pytest.approx(0.0384)
    assert skipped[0].reason.endswith("Standard_NP10s")
    labels = type_labels(types["Standard_D4ps_v5"])
    facts = [labels[f"karpenter.azure.com/sku-{key}"] for key in ("family", "series", "version")]
    assert facts == ["D", "Dps_v5", "5"]


def test_the_real_google_list_agrees_with_its_table_and_with_spare_cores_shapes(url, monkeypatch):
    served = gzip.decompress(shared("prices/gcp_pricing.yml.gz").read_bytes())
    monkeypatch.setitem(PAGES, "/real", served)
    types = fetched(tonnage.GcpCatalog("us-central1", url=f"{url}/real"))
    listed = {e["name"]: e for e in table("gcp_prices") if e["region"] == "us-central1"}
    assert len(types) > 0.98 * len(listed)
    for name, each in types.items():
        assert each.hourly_price == pytest.approx(float(listed[name]["hour"]))
        assert (each.spot_hourly_price or 0) == pytest.approx(float(listed[name]["hour_spot"] or 0))
    both = [(types[e["api_reference"]], e) for e in table("shapes") if e["api_reference"] in types]
    agree = [
        ours.vcpu == int(e["vcpus"]) and ours.memory_bytes == int(e["memory_amount"]) * MIB
        for ours, e in both
    ]
    assert sum(agree) > 0.95 * len(agree) > 300


def test_azures_architectures_follow_from_the_real_names(url, monkeypatch):
    shapes = {e["api_reference"]: e for e in table("shapes") if e["vendor_id"] == "azure"}
    sizes = [
        size(name.removeprefix("Standard_"), int(e["vcpus"]), int(e["memory_amount"]) / 1024, 1)
        for name, e in shapes.items()
    ]
    monkeypatch.setitem(PAGES, "/real", json.dumps(sizes).encode())
    types = fetched(tonnage.AzureCatalog("East US", url=f"{url}/real"))
    assert len(types) > 1200
    arm = {name for name in types if shapes[name]["cpu_architecture"] == "ARM64"}
    assert {name for name, each in types.items() if each.arch == "arm64"} == arm


@pytest.mark.parametrize(
    ("name", "chosen"), [("gcp:us-central1", "n2-standard-4"), ("azure:eastus", "Standard_D4s_v5")]
)
def test_a_plan_from_the_fetched_list_and_from_its_saved_copy(cli, url, tmp_path, name, chosen):
    # Four pods of 1 CPU do not fit in what either cloud leaves of four.
    plan = "plan", write_list(tmp_path, workload("app", 4)), "--survive", "none", "-o", "json"
    saved, address = tmp_path / "types.csv", f"{url}/{name.partition(':')[0]}"
    first = cli(*plan, "--catalog", name, "--catalog-url", address, "--save-catalog", saved).json()
    assert [each["node_type"] for each in first["nodes"]] == [chosen] * 2
    assert cli(*plan, "--catalog", saved).json()["after"] == first["after"]


@pytest.mark.parametrize(
    ("name", "path", "cause"),
    [
        ("gcp", "/gcp", "name the region"),
        ("gcp:us-centrall", "/gcp", "has no region us-centrall; it has us-central1"),
        ("azure:us-east", "/azure", "has no region us-east; it has eastus"),
        ("azure:eastus2", "/azure", "no type has a price"),
        ("gcp:us-central1", "/portal", "not Cyclenerd's"),
        ("azure:eastus", "/gcp", "not Vantage's"),
        ("azure:eastus", "/absent?token=hunter2", "answers HTTP 404"),
        ("gcp:us-central1", "/moved", "redirects to"),
        ("types.csv", "/gcp", "applies to --catalog aws"),
    ],
)
def test_errors(cli, url, tmp_path, name, path, cause):
    manifests = write_list(tmp_path, workload("app"))
    outcome = cli("plan", manifests, "--catalog", name, "--catalog-url", url + path)
    assert outcome.status == 2
    assert cause in " ".join(outcome.err.split())
    assert "hunter2" not in outcome.err


@pytest.mark.parametrize("command", ["plan", "replay"])
def test_a_discount_is_for_on_demand_nodes_only(tmp_path, command):
    types = {"listed": (*auto.TYPES["default"][:5], 0.5, 0.1), "default": auto.TYPES["default"]}
    spot = {"eks.amazonaws.com/capacityType": "SPOT"}
    items = [
        auto.node("on-demand", "listed", {}, types),
        auto.node("spot", "listed", spot, types),
        auto.node("spot-without-a-price", "default", spot),
        auto.node("unlisted", "small", {}),
        auto.node("unlisted-spot", "small", spot),
        auto.workload("app"),
    ]
    cluster, catalog = auto.write_inputs(tmp_path, items, types)
    usage = auto.write_usage(tmp_path, {"app": [1] * 3}) if command == "replay" else None
    options = {"catalog": catalog, "rates": "cpu=1,memory=0", "discount": "28%"}
    result = getattr(tonnage, command)(cluster, usage=usage, **options)
    cost = (result if command == "replay" else result.before).hourly_cost
    assert cost == pytest.approx(0.5 * 0.72 + 0.1 + 0.5 + 1.9 * 0.72 + 1.9)
    assert any("28% less" in each for each in result.assumptions)


@pytest.mark.parametrize("written", ["28", "100%", "-5%"])
def test_a_discount_that_is_no_share(written):
    with pytest.raises(tonnage.InputError, match="--discount"):
        tonnage.plan(discount=written)
