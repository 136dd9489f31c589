"""Text descriptions of a model."""

from typing import TYPE_CHECKING

from posterity.exceptions import format_count

if TYPE_CHECKING:
    from posterity.models.model import Model


def describe_rows(model: Model) -> str:
    """Return the number of fitted rows, and the number excluded for each reason."""
    design = model.design
    text = f"{design.used.sum():,} used"
    if model.weights is not None:
        column = model.options["weights"]
        text += f", as {model.count:,} observations by the frequency weights {column}"
    if design.zero_weight_row_count:
        text += f"; {design.zero_weight_row_count:,} of weight 0"
    if model.summarised:
        text = f"{model.count:,} seen, and kept only as a summary"
    if design.missing_counts:
        counts = ", ".join(f"{name}: {count:,}" for name, count in design.missing_counts.items())
        dropped = format_count(design.dropped_row_count, "row")
        text += f"; {dropped} dropped for missing values ({counts})"
    if design.missing_lag_row_count:
        text += (
            f"; {design.missing_lag_row_count:,} left out, as a lag reaches a time with no value"
        )
    accounted_row_count = (
        design.used.sum() + design.dropped_row_count + design.missing_lag_row_count
    )
    if (
        missing_response_count := len(design.table)
        - accounted_row_count
        - design.zero_weight_row_count
    ):
        text += f"; {missing_response_count:,} without a response"
    return text


def describe_model(model: Model) -> str:
    lines = [f"{heading + ':':<9}{fact}" for heading, fact in model.facts().items()]
    lines += ["", *(f"  {equation}" for equation in model.format_equations()), "", "Priors:"]
    priors = model.prior_lines()
    width = max(len(label) for label, _ in priors)
    lines += [f"  {label:<{width}} {prior}" for label, prior in priors]
    return "\n".join([*lines, *(f"\nNote: {note}" for note in model.notes)])
