"""Detects terms that have one label in every group, but a different encoding."""

from collections.abc import Hashable, Mapping

from posterity.exceptions import format_list
from posterity.workflows.batch.task import format_fit_name
from posterity.workflows.result import Fit


def describe_inconsistent_terms(fits: Mapping[Hashable, Fit]) -> list[str]:
    """Return a warning for each term whose reference level, centre or knots vary by group."""
    references: dict[str, dict[str, list[str]]] = {}
    states: dict[str, set[str]] = {}
    for name, fit in fits.items():
        encoder = fit.model.design.encoder
        labels = " ".join(encoder.labels)
        for term, levels in encoder.state["levels"].items():
            reference_levels = [
                level
                for level in levels
                if all(f"{term}[{prefix}{level}]" not in labels for prefix in ("T.", ""))
            ]
            references.setdefault(term, {}).setdefault(format_list(reference_levels), []).append(
                format_fit_name(name)
            )
        for term, state in encoder.state["transforms"].items():
            states.setdefault(term, set()).add(repr(state))
    return [
        *(
            _describe_reference_levels(term, groups)
            for term, groups in references.items()
            if len(groups) > 1
        ),
        *(
            _describe_group_transform(term)
            for term, distinct_states in states.items()
            if len(distinct_states) > 1
        ),
    ]


def _describe_reference_levels(term: str, groups: Mapping[str, list[str]]) -> str:
    cases = format_list(f"{level} (in {format_list(names, 3)})" for level, names in groups.items())
    return (
        f"The coefficients of {term} are differences from a level that depends on the group: "
        f"{cases}. To compare them, name one that every group has, as in C(g, Treatment('b'))."
    )


def _describe_group_transform(term: str) -> str:
    return (
        f"{term} is computed within each group, so coefficients are not on one scale. To "
        "compare them, compute it on the whole table first, as a column."
    )
