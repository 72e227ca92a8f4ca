"""`--generate count=600,gpu=3..32:14.3,cpu=4/8/16,memory=16Gi`."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tonnage.errors import InputError
from tonnage.model.job import MAX_CORES, MAX_MEMORY_BYTES
from tonnage.model.quantity import QuantityError, parse_quantity
from tonnage.model.resources import GIB, MAX_GPUS, MIB
from tonnage.sources.node_spec import spec_fields
from tonnage.sources.pods.lists import MAX_PODS, PodList, pod_frame

_LARGEST = {
    "gpu": MAX_GPUS,
    "cpu": MAX_CORES,
    "memory": MAX_MEMORY_BYTES,
    "gpu-memory": MAX_MEMORY_BYTES,
}
_RANGE = re.compile(r"(?P<low>.+?)\.\.(?P<high>[^:]+)(?::(?P<mean>.+))?")
#: The shape of the gamma distribution behind a range with a mean: many small, a few large.
_SKEW = 2


def generate_pods(specs: Sequence[str], seed: int) -> PodList:
    """The pods of all the specs, shuffled together and named `pod-1` onward."""
    random = np.random.default_rng(seed)
    frames, room = [], MAX_PODS
    for spec in specs:
        frames.append(_generate(spec, room, random))
        room -= len(frames[-1])
    pods = pl.concat(frames)[random.permutation(MAX_PODS - room)]
    named = pods.with_columns(name=pl.format("pod-{}", pl.int_range(1, pl.len() + 1)))
    return PodList(named, notes=(f"The sizes of {len(pods):,} pods are generated.",))


def _generate(spec: str, room: int, random: np.random.Generator) -> pl.DataFrame:
    source = f"--generate {spec}"
    fields = spec_fields(spec, source)
    written, models = fields.pop("count", ""), fields.pop("model", "")
    if not (written.isdecimal() and len(written) < 10 and 1 <= int(written) <= room):
        raise InputError(f"count must be a whole number, from 1 to {MAX_PODS:,} in all", source)
    if not fields or fields.keys() - _LARGEST:
        raise InputError(f"the keys are count, model and any of {', '.join(_LARGEST)}", source)
    count = int(written)
    try:
        gpus, cpu, memory, gpu_memory = (
            _draw(key, fields[key], count, random) if key in fields else np.zeros(count)
            for key in _LARGEST
        )
    except QuantityError as error:
        raise InputError(str(error), source) from error
    return pod_frame(
        pl.repeat("", count, eager=True),
        models.replace("/", "|"),
        cpu=np.round(cpu * 1000),
        memory=np.ceil(memory),
        gpus=np.where(gpu_memory > 0, np.maximum(gpus, 1), gpus),
        gpu_share=np.where(gpus < 1, gpus, 0),
        gpu_memory=np.ceil(gpu_memory),
    )


def _draw(key: str, text: str, count: int, random: np.random.Generator) -> NDArray[np.float64]:
    span = _RANGE.fullmatch(text)
    if span is None:
        return random.choice([_amount(key, choice) for choice in text.split("/")], count)
    low, high = _amount(key, span["low"]), _amount(key, span["high"])
    mean = _amount(key, span["mean"] or span["low"])
    if not low <= mean <= high:
        raise QuantityError(f"{key}: write LOW..HIGH, or LOW..HIGH:MEAN with the mean between them")
    step = _step(key, low, high)
    if span["mean"]:
        drawn = random.gamma(_SKEW, mean / _SKEW, count)
    else:
        drawn = random.uniform(low - step / 2, high + step / 2, count)
    return np.clip(np.round(drawn / step) * step, low, high)


def _step(key: str, low: float, high: float) -> float:
    """The coarsest unit in which both ends of a range are whole."""
    steps = (GIB, MIB) if key.endswith("memory") else (1, 0.1, 0.01, 0.001)
    whole = (s for s in steps if all(round(end / s, 6).is_integer() for end in (low, high)))
    return next(whole, steps[-1])


def _amount(key: str, text: str) -> float:
    amount = float(parse_quantity(text))
    if amount > _LARGEST[key]:
        raise QuantityError(f"{key} must be at most {_LARGEST[key]:,.0f}")
    if key.endswith("memory") and 0 < amount < MIB:
        raise QuantityError(f"{key}={text} is {amount:g} bytes; add a unit, as in 16Gi")
    return amount
