from dataclasses import dataclass, field
from operator import attrgetter
from types import SimpleNamespace

import polars as pl
import pytest

import tonnage
from tests.compatibility import interface
from tonnage.cli.app import COMMANDS
from tonnage.model.result import VIEW_ONLY

KEPT = interface.PINS.with_name("kept")


def test_nothing_that_was_public_is_gone():
    facts = {pin for pin in interface.pinned() if not pin.startswith("attribute ")}
    assert sorted(facts - interface.current()) == []


def test_what_users_are_handed_has_the_attributes_that_the_manual_shows():
    handed = {}

    def strategy(history):
        handed["UsageHistory"] = history
        return history.cpu.quantiles([0.99])[:, 0], history.memory.peak * 1.3

    def policy(choice):
        handed["PackChoice"] = choice
        return -choice.free_gpus

    def order(jobs):
        handed["jobs"] = SimpleNamespace(**jobs.to_dict())
        return pl.col("estimate").fill_null(1) * pl.col("gpus")

    handed["result"] = tonnage.recommend(usage=KEPT / "usage-1.csv", strategy=strategy)
    tonnage.pack(nodes="count=2,gpu=8", generate="count=3,gpu=1", policy=policy)
    tonnage.simulate(KEPT / "scenario-1.toml", order=order)
    with pytest.raises(tonnage.TonnageError) as caught:
        tonnage.audit(KEPT / "missing.yaml")
    handed["InputError"] = caught.value
    pins = [pin.split()[1:] for pin in interface.pinned() if pin.startswith("attribute ")]
    assert {owner for owner, _ in pins} == set(handed)
    for owner, path in pins:
        attrgetter(path)(handed[owner])


def test_every_command_is_a_public_function():
    assert set(COMMANDS) <= set(tonnage.__all__)


def first(inputs, *, seed=0): ...
def with_an_option(inputs, *, seed=0, risk=None): ...
def with_a_requirement(inputs, *, risk, seed=0): ...
def renamed(paths, *, seed=0): ...
def keyword_only(*, inputs, seed=0): ...
def with_another_default(inputs, *, seed=1): ...


@pytest.mark.parametrize(
    "later", [with_an_option, with_a_requirement, renamed, keyword_only, with_another_default]
)
def test_the_pins_allow_only_additions(later):
    kept = set(interface.python_facts("f", first)) <= set(interface.python_facts("f", later))
    assert kept is (later is with_an_option)


def test_json_keys_are_followed_through_lists():
    @dataclass
    class Run:
        placed: int

    @dataclass
    class Answer:
        runs: list[Run | None]
        chart: int = field(metadata=VIEW_ONLY)

    assert list(interface.json_keys(Answer)) == ["runs", "runs.placed"]
