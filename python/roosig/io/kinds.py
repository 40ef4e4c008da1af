"""The type of each kind of result, by which a file is read."""

from roosig.io.expected import ExpectedResult
from roosig.io.limit import LimitResult
from roosig.io.result import BaseResult, Result

TYPES: dict[str, type[BaseResult]] = {
    "expected": ExpectedResult,
    "local": Result,
    "scan": Result,
    "global": Result,
    "limit": LimitResult,
}
