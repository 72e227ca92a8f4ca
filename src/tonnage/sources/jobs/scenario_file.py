"""The scenario file, in TOML or YAML."""

import difflib
import math
from typing import Annotated, Any, Literal

import msgspec

from tonnage.errors import InputError
from tonnage.model.job import MAX_CORES, MAX_MEMORY_BYTES, MAX_SECONDS
from tonnage.model.origin import Origin
from tonnage.model.quantity import QuantityError, Written, parse_amount
from tonnage.model.resources import CPU, MAX_GPUS, MEMORY, WHOLE_GPU
from tonnage.model.scenario import (
    MAX_REPLICATIONS,
    MAX_SCENARIO_JOBS,
    Arrivals,
    Distribution,
    Durations,
    JobClass,
    Scenario,
)
from tonnage.model.tier import DEFAULT_TIER, TIER_NAMES, find_tier
from tonnage.model.units import parse_duration_seconds
from tonnage.sources.documents.document import Document

VERSION = 1

_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_SHAPE_KEYS = {"lognormal": "sigma", "pareto": "alpha"}
_RATE_SECONDS = {"per_second": 1, "per_minute": 60, "per_hour": 3600, "per_day": 86_400}


class _Arrivals(msgspec.Struct):
    process: Literal["poisson", "daily"] = "poisson"
    per_second: _Positive | None = None
    per_minute: _Positive | None = None
    per_hour: _Positive | None = None
    per_day: _Positive | None = None
    amplitude: _Share | None = None
    peak_hour: Annotated[float, msgspec.Meta(ge=0, le=24)] | None = None


class _Durations(msgspec.Struct):
    distribution: Distribution
    mean: str | float
    sigma: Annotated[float, msgspec.Meta(gt=0, le=10)] | None = None
    alpha: Annotated[float, msgspec.Meta(gt=1, le=1000)] | None = None


class _Class(msgspec.Struct):
    name: str
    duration: _Durations
    share: _Share | None = None
    gpus: Annotated[float, msgspec.Meta(ge=0, le=MAX_GPUS)] = 0
    cpu: Written = 0
    memory: Written = 0
    tier: str = DEFAULT_TIER.label
    user: str = ""
    team: str = ""


class _File(msgspec.Struct):
    version: int
    arrivals: _Arrivals
    classes: Annotated[list[_Class], msgspec.Meta(min_length=1, max_length=1000)]
    jobs: Annotated[int, msgspec.Meta(ge=10, le=MAX_SCENARIO_JOBS)] = Scenario.jobs
    replications: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPLICATIONS)] = Scenario.replications
    warmup: _Share = Scenario.warmup
    nodes: str | list[str] = []
    orders: list[str] = []
    split: list[int] = []


def is_scenario(document: Document) -> bool:
    data = None if document.kind else document.data
    return isinstance(data, dict) and bool(data.keys() & {"version", "arrivals", "classes"})


def read_scenario(document: Document) -> Scenario:
    origin, data = document.origin, document.data
    if data.get("version") != VERSION:
        cause = f"version must be {VERSION}, the only format of scenario that this tonnage reads"
        raise origin.at("version").error(cause)
    _refuse_unknown(data, _File, origin)
    _refuse_unknown(data.get("arrivals"), _Arrivals, origin.at("arrivals"))
    for index, each in enumerate(data["classes"] if isinstance(data.get("classes"), list) else ()):
        _refuse_unknown(each, _Class, origin.at("classes", index))
        durations = each.get("duration") if isinstance(each, dict) else None
        _refuse_unknown(durations, _Durations, origin.at("classes", index, "duration"))
    file = document.decode(_File)
    return Scenario(
        source=origin.file,
        arrivals=_arrivals(file.arrivals, origin.at("arrivals")),
        classes=_classes(file.classes, origin.at("classes")),
        jobs=file.jobs,
        replications=file.replications,
        warmup=file.warmup,
        nodes=(file.nodes,) if isinstance(file.nodes, str) else tuple(file.nodes),
        orders=tuple(file.orders),
        split=tuple(file.split),
    )


def _refuse_unknown(data: Any, shape: type[msgspec.Struct], origin: Origin) -> None:
    known = shape.__struct_fields__
    for key in data if isinstance(data, dict) else ():
        if key not in known:
            close = difflib.get_close_matches(str(key), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise origin.at(key).error(f"unknown key {key!r}; {hint}")


def _arrivals(written: _Arrivals, origin: Origin) -> Arrivals:
    rates = [rate / unit for key, unit in _RATE_SECONDS.items() if (rate := getattr(written, key))]
    if len(rates) != 1 or not rates[0]:
        raise origin.error(f"arrivals needs one rate: {', '.join(_RATE_SECONDS)}")
    if written.process == "poisson":
        if (written.amplitude, written.peak_hour) != (None, None):
            raise origin.error('amplitude and peak_hour need process = "daily"')
        return Arrivals(per_second=rates[0])
    return Arrivals(
        per_second=rates[0],
        amplitude=0.5 if written.amplitude is None else written.amplitude,
        peak_hour=Arrivals.peak_hour if written.peak_hour is None else written.peak_hour,
    )


def _classes(written: list[_Class], origin: Origin) -> tuple[JobClass, ...]:
    shares = [1.0 if each.share is None else each.share for each in written]
    if not math.isclose(sum(shares), 1, abs_tol=0.005):
        raise origin.error(f"each class needs a share, and these add up to {sum(shares):g}, not 1")
    names = [each.name for each in written]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise origin.at(index, "name").error(f"two classes are called {name!r}")
    return tuple(
        _job_class(each, share / sum(shares), origin.at(index))
        for index, (each, share) in enumerate(zip(written, shares, strict=True))
    )


def _job_class(written: _Class, share: float, origin: Origin) -> JobClass:
    if (tier := find_tier(written.tier)) is None:
        cause = f"unknown tier {written.tier!r}; the tiers are {', '.join(TIER_NAMES)}"
        raise origin.at("tier").error(cause)
    if written.gpus > 1 and written.gpus % 1:
        raise origin.at("gpus").error("gpus must be a share of one GPU, or a whole number")
    return JobClass(
        name=written.name,
        share=share,
        durations=_durations(written.duration, origin.at("duration")),
        gpu_milli=math.ceil(round(written.gpus * WHOLE_GPU, 6)),
        cpu_milli=_amount(CPU, written.cpu, MAX_CORES * 1000, origin),
        memory_bytes=_amount(MEMORY, written.memory, MAX_MEMORY_BYTES, origin),
        tier=tier,
        user=written.user,
        team=written.team,
    )


def _amount(resource: str, written: Written, largest: float, origin: Origin) -> int:
    try:
        amount = parse_amount(resource, written)
    except QuantityError as error:
        raise origin.at(resource).error(f"{resource}: {error}") from error
    if amount > largest:
        raise origin.at(resource).error(f"{resource}: {written} is more than any cluster has")
    return amount


def _durations(written: _Durations, origin: Origin) -> Durations:
    wanted = _SHAPE_KEYS.get(written.distribution)
    for distribution, key in _SHAPE_KEYS.items():
        if (getattr(written, key) is not None) != (key == wanted):
            raise origin.error(f"{key} is needed for {distribution} durations, and only for those")
    mean = written.mean
    try:
        seconds = parse_duration_seconds(mean, "") if isinstance(mean, str) else mean
    except InputError as error:
        raise origin.at("mean").error(f"mean: {error.cause}") from error
    if not 1e-4 <= seconds <= MAX_SECONDS:
        raise origin.at("mean").error("mean must be from 0.1 ms to 3,000 years")
    shape = getattr(written, wanted) if wanted else None
    return Durations(distribution=written.distribution, mean_seconds=seconds, shape=shape)
