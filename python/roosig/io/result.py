"""What the verbs return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.io import report, significance_report
from roosig.results.base import BaseRecord
from roosig.results.from_point_toys import from_point_tables
from roosig.results.from_toys import from_tables
from roosig.results.record import Record


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseResult(BaseRecord):
    """The base of every type of result, which prints as a report and saves as a file. `roosig.io.kinds` lists them."""

    def save(self, path: inputs.PathName) -> None:
        """Write a result file.

        Args:
            path: A new file, or an old result, which is replaced only when the new one is whole.
        """
        # A run without an output need not wait for uproot to load.
        from roosig.io.writing import write_result

        write_result(self, inputs.path_of(path, "the output"))

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)


SomeResult = TypeVar("SomeResult", bound=BaseResult)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Record, BaseResult):
    """A p-value with all that stands behind it; docs/api.md describes the fields."""

    def with_tables(self, tables: Mapping[str, Any]) -> "Result":
        return (from_point_tables if self.kind == "scan" else from_tables)(super().with_tables(tables))

    def heading(self) -> str:
        return significance_report.title(self)

    def lines(self) -> Iterator[tuple[str, str]]:
        return significance_report.lines(self)

    def table(self) -> str:
        return significance_report.scan_table(self) if self.is_only_scan else ""

    def to_hypo_test_result(self) -> Any:
        """Return a ``RooStats::HypoTestResult`` with the weighted null distribution."""
        from roosig.roofit.roostats import hypo_test_result

        if not self.toys:
            raise InputError(
                "only a local or global significance by toys has a null distribution, and this is a "
                f"{self.kind} result whose method is {self.method}."
            )
        return hypo_test_result(self.toys, self.q_obs, self.p_value, self.p_error, self.has_user_statistic)
