"""The results of convergence checks, with the problems found and their remedies."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Check:
    """The result of one diagnostic check. `found` is its value and `needed` its criterion."""

    name: str
    found: str
    needed: str
    passed: bool | None
    """None if the check could not run, which does not count as a pass."""
    problem: str = ""
    advice: str = ""
    labels: Sequence[str] = ()
    """The parameters that failed, worst first."""


@dataclass(frozen=True, repr=False)
class Verdict:
    """A set of checks. `.ok` is true only if every check ran and passed."""

    checks: tuple[Check, ...]
    notes: tuple[str, ...] = ()
    """Remarks on how to interpret the estimates. They do not affect `ok`."""

    @property
    def ok(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def status(self) -> str:
        """'passed', 'failed' or 'could not check'."""
        if any(check.passed is False for check in self.checks):
            return "failed"
        return "passed" if self.ok else "could not check"

    @property
    def problems(self) -> list[str]:
        return [check.problem for check in self.checks if not check.passed]

    @property
    def advice(self) -> list[str]:
        return list(dict.fromkeys(check.advice for check in self.checks if not check.passed))

    @property
    def headline(self) -> str:
        return {
            "passed": "The chains agree, and hold enough draws to rely on these estimates.",
            "failed": "Do not rely on these estimates yet.",
            "could not check": "Convergence is unknown, so do not rely on these estimates yet.",
        }[self.status]

    @property
    def table(self) -> pd.DataFrame:
        """A row per check, with the columns `found`, `needed` and `result`."""
        results = {True: "passed", False: "failed", None: "could not check"}
        rows = {
            check.name: (check.found, check.needed, results[check.passed]) for check in self.checks
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["found", "needed", "result"])

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.status}. {self.headline}"]
        lines += [f"  Problem: {problem}" for problem in self.problems]
        lines += [f"  Next: {advice}" for advice in self.advice]
        return "\n".join([*lines, *(f"  Note: {note}" for note in self.notes)])
