"""The fields of a result in JSON, and back. Arrays and the parts that hold them carry the name of their type."""

import json
from dataclasses import fields
from typing import Any

import numpy as np

from roosig.results.parts import Scan, Spectrum
from roosig.stats.cls import ClsCurve, Limits
from roosig.stats.grid import Grid
from roosig.stats.toys import Curve

TAG = "@type"
PARTS: dict[str, Any] = {part.__name__: part for part in (ClsCurve, Curve, Grid, Limits, Scan, Spectrum)}


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {TAG: "array", "dtype": value.dtype.str, "shape": value.shape, "values": value.tolist()}
    if (name := type(value).__name__) in PARTS:
        return {TAG: name, **{field.name: getattr(value, field.name) for field in fields(value)}}
    return value.item()


def _decoded(entry: dict[str, Any]) -> Any:
    if (name := entry.pop(TAG, None)) is None:
        return entry
    if name == "array":
        return np.array(entry["values"], entry["dtype"]).reshape(entry["shape"])
    return PARTS[name](**entry)


def to_json(description: dict[str, Any]) -> str:
    return json.dumps(description, default=_encoded)


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=_decoded)
