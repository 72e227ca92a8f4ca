import json
import math
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.shared import shared
from tonnage.model.quantity import QuantityError, format_amount, parse_amount, parse_quantity
from tonnage.model.resources import UNLIMITED
from tonnage.sources.documents.yaml_tree import parse_yaml

UNITS = {"n": "1e-9", "u": "1e-6", "m": "1e-3", "": 1, "k": 1000, "M": 10**6, "e3": 1000}
UNITS |= {"E-2": "0.01", "Ki": 1024, "Gi": 2**30}
QUANTITY_FAULTS = ("quantity's suffix", "regular expression", "greater than or equal to 0")


def written_quantities(case):
    spec = parse_yaml(case["manifest"], case["name"]).data["spec"]
    resources = spec.get("template", {"spec": spec})["spec"]["containers"][0].get("resources", {})
    for section in ("requests", "limits"):
        for resource, written in resources.get(section, {}).items():
            if written is not None:
                yield section, resource, written


@pytest.fixture(scope="module")
def cases():
    return json.loads(shared("scheduler/admission-cases.json").read_text())["cases"]


def test_each_quantity_equals_what_the_api_server_stored(cases):
    pairs = [
        (written, case["defaulted"]["container"][section][resource])
        for case in cases
        if case["accepted"]
        for section, resource, written in written_quantities(case)
    ]
    assert len(pairs) > 40
    assert [parse_quantity(a) for a, _ in pairs] == [parse_quantity(b) for _, b in pairs]


def test_each_quantity_that_the_api_server_refused_is_refused(cases):
    refused = [case for case in cases if any(why in case["message"] for why in QUANTITY_FAULTS)]
    assert len(refused) == 9
    for case in refused:
        [(_, _, written)] = written_quantities(case)
        with pytest.raises(QuantityError):
            parse_quantity(written)


@given(number=st.decimals(0, 10**6, places=4), unit=st.sampled_from(list(UNITS)))
def test_amounts_round_up_as_decimal_arithmetic_does(number, unit):
    exact = number * Decimal(UNITS[unit])
    assert parse_amount("memory", f"{number:f}{unit}") == math.ceil(exact)
    assert parse_amount("cpu", f"{number:f}{unit}") == math.ceil(exact * 1000)


@given(resource=st.sampled_from(["cpu", "memory", "pods"]), amount=st.integers(0, UNLIMITED))
def test_a_formatted_amount_reads_back_the_same(resource, amount):
    assert parse_amount(resource, format_amount(resource, amount)) == amount


def test_huge_exponents_are_capped_without_being_worked_out():
    assert parse_amount("memory", "1e" + "9" * 90) == UNLIMITED
    assert parse_amount("cpu", "1e-" + "9" * 90) == 1


@pytest.mark.parametrize("written", [math.nan, math.inf, -0.5, True, "1" * 101, "\uff11", "1\nGi"])
def test_what_is_no_quantity_is_refused(written):
    with pytest.raises(QuantityError):
        parse_quantity(written)
