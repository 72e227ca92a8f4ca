"""EC2 is moto's, which carries AWS's descriptions of the types. It has no Pricing API."""

import csv
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
from botocore.stub import ANY, Stubber
from moto.ec2.models.instance_types import INSTANCE_TYPES

import tonnage
from tests.support.auditing import deployment, written
from tests.support.aws import start_moto
from tests.support.shared import shared
from tonnage.api.catalogs import open_catalog
from tonnage.model.allocatable import allocatable_mib, allocatable_millicores
from tonnage.model.prices import UnitRates
from tonnage.model.quantity import parse_amount
from tonnage.model.resources import CPU, MEMORY
from tonnage.sources.aws.ec2_catalog import (
    catalog_rows,
    type_row,
)
from tonnage.sources.catalog import read_catalog

PRICES = {"m5.large": 0.107, "c5.large": 0.096, "m6g.large": 0.086, "g4dn.xlarge": 0.587}


def product(name, price):
    dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
    upfront = {"unit": "Quantity", "pricePerUnit": {"USD": "500"}}
    terms = {
        "OnDemand": {"A.B": {"priceDimensions": {"A.B.C": dimension}}},
        "Reserved": {"A.D": {"priceDimensions": {"A.D.E": upfront}}},
    }
    return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})


class Pricing(BaseHTTPRequestHandler):
    """Has prices for Linux in eu-west-1."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        filters = {each["Field"]: each["Value"] for each in request["Filters"]}
        known = (filters["regionCode"], filters["operatingSystem"]) == ("eu-west-1", "Linux")
        self.send_response(200)
        self.end_headers()
        listed = [product(*each) for each in PRICES.items() if known]
        self.wfile.write(json.dumps({"PriceList": listed}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def aws():
    ec2, url = start_moto()
    pricing = HTTPServer(("127.0.0.1", 0), Pricing)
    threading.Thread(target=pricing.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        patch.setenv("AWS_ENDPOINT_URL_PRICING", f"http://127.0.0.1:{pricing.server_port}")
        yield
    pricing.shutdown()
    pricing.server_close()
    ec2.stop()


@pytest.mark.usefixtures("aws")
def test_a_plan_from_the_fetched_catalogue_and_from_its_saved_copy(cli, tmp_path):
    saved = tmp_path / "types.csv"
    plan = "plan", written(tmp_path, deployment(replicas=2)), "--survive", "none", "-o", "json"
    fetched = cli(*plan, "--catalog", "aws:eu-west-1", "--save-catalog", saved).json()
    # Two pods of 1 CPU do not fit in the 1930m that EKS leaves of two.
    assert [each["node_type"] for each in fetched["nodes"]] == ["c5.large"] * 2
    assert "without an on-demand Linux price" in fetched["skipped"][0]["reason"]
    assert cli(*plan, "--catalog", saved).json()["after"] == fetched["after"]
    types = open_catalog(tonnage.AwsCatalog("eu-west-1"), UnitRates(), [], None)
    assert read_catalog(saved, []) == types
    assert {each.spot_hourly_price for each in types} == {0.00001}


@pytest.mark.usefixtures("aws")
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--catalog", "aws"], "aws:us-east-1: AWS gave no instance type"),
        (["--catalog", "aws:cn-north-1"], "commercial regions"),
        (["--catalog", "aws:not a region"], "not a region"),
        (["--catalog", "types.csv", "--save-catalog", "copy.csv"], "applies to --catalog aws"),
    ],
)
def test_errors(cli, tmp_path, flags, cause):
    outcome = cli("plan", written(tmp_path, deployment()), *flags)
    assert outcome.status == 2
    assert cause in outcome.err


def described(name):
    kept = "InstanceType", "VCpuInfo", "MemoryInfo"
    network = {"MaximumNetworkInterfaces": 3, "Ipv4AddressesPerInterface": 10}
    architectures = INSTANCE_TYPES[name]["ProcessorInfo"]["SupportedArchitectures"]
    return {key: INSTANCE_TYPES[name][key] for key in kept} | {
        "NetworkInfo": network,
        "ProcessorInfo": {"SupportedArchitectures": architectures},
    }


def spot(zone, price, day):
    return {
        "InstanceType": "m5.large",
        "AvailabilityZone": f"us-east-1{zone}",
        "SpotPrice": str(price),
        "Timestamp": f"2026-01-0{day}T00:00:00Z",
    }


@pytest.fixture
def stubs():
    ec2, pricing = boto3.client("ec2"), boto3.client("pricing")
    with Stubber(ec2) as types, Stubber(pricing) as prices:
        yield types, prices


def test_every_call_is_paged(stubs):
    types, prices = stubs
    first = {"InstanceTypes": [described("m5.large"), described("mac1.metal")], "NextToken": "t"}
    types.add_response("describe_instance_types", first, {"MaxResults": 100})
    second = {"InstanceTypes": [described("c5.large"), described("t3.large")]}
    types.add_response("describe_instance_types", second, {"MaxResults": 100, "NextToken": "t"})
    query = {"ServiceCode": "AmazonEC2", "Filters": ANY, "MaxResults": 100}
    page = [product("c5.large", 0.085), product("t3.large", 0), product("mac1.metal", 1)]
    prices.add_response("get_products", {"PriceList": page, "NextToken": "p"}, query)
    page = [product("m5.large", 0.096), product("c5.large", 0)]
    prices.add_response("get_products", {"PriceList": page}, query | {"NextToken": "p"})
    page = [spot("a", 0.03, day=2), spot("a", 0.09, day=1)]
    types.add_response("describe_spot_price_history", {"SpotPriceHistory": page, "NextToken": "s"})
    types.add_response("describe_spot_price_history", {"SpotPriceHistory": [spot("b", 0.05, 1)]})
    skipped = []
    rows = catalog_rows(types.client, prices.client, skipped)
    assert {e["name"]: e["usd_per_hour"] for e in rows} == {"c5.large": 0.085, "m5.large": 0.096}
    assert skipped[0].reason.endswith("mac1.metal, t3.large")
    assert [each["spot_usd_per_hour"] for each in rows] == [None, 0.04]


def test_a_role_without_spot_prices_still_gets_the_rest(stubs):
    types, prices = stubs
    types.add_response("describe_instance_types", {"InstanceTypes": [described("m5.large")]})
    prices.add_response("get_products", {"PriceList": [product("m5.large", 0.096)]})
    types.add_client_error("describe_spot_price_history", "UnauthorizedOperation")
    skipped = []
    [row] = catalog_rows(types.client, prices.client, skipped)
    assert (row["usd_per_hour"], row["spot_usd_per_hour"]) == (0.096, None)
    assert "ec2:DescribeSpotPriceHistory" in skipped[0].reason


def test_a_denied_call_and_an_unreadable_price(stubs):
    types, prices = stubs
    types.add_client_error("describe_instance_types", "UnauthorizedOperation")
    with pytest.raises(tonnage.InputError, match=r"DescribeInstanceTypes failed.*IAM policy"):
        catalog_rows(types.client, prices.client, [])
    types.add_response("describe_instance_types", {"InstanceTypes": [described("m5.large")]})
    prices.add_response("get_products", {"PriceList": ["{}"]})
    with pytest.raises(tonnage.InputError, match="a price cannot be read"):
        catalog_rows(types.client, prices.client, [])


def test_the_formulas_agree_with_karpenters_table():
    with shared("catalog/ec2_instance_types.csv").open() as file:
        table = list(csv.DictReader(file))
    for row in table:
        assert allocatable_millicores(int(row["vcpu"])) == parse_amount(CPU, row["allocatable_cpu"])
        mib = allocatable_mib(int(row["memory_mib"]), int(row["max_pods"]), row["arch"])
        assert mib * 2**20 == parse_amount(MEMORY, row["allocatable_memory"])
    ours = {name: type_row(each) for name, each in INSTANCE_TYPES.items()}
    both = [(row, ours[row["name"]]) for row in table if row["name"] in ours]
    assert len(both) > 1300
    for column in ("vcpu", "memory_mib", "arch", "gpus", "gpu_name", "max_pods"):
        differing = [row["name"] for row, made in both if row[column] != str(made[column])]
        # The two sources are of different dates, and AWS revises a few types.
        assert len(differing) < len(both) / 100, (column, differing)
