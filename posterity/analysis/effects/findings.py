"""Plain-language summaries of a fit's main results."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from posterity.diagnostics.intervals import IntervalSpec
from posterity.formula.expressions import ALIAS
from posterity.io.columns import is_numeric_column
from posterity.models.model import Model
from posterity.workflows.paths import format_step
from posterity.workflows.result import Fit

MAX_FINDINGS = 6
# Fewer draws cannot support a probability of "over 99%".
_MIN_DRAWS = 200
# What a coefficient multiplies, by link. Under any other link it adds.
_RATIO_TEMPLATES = {"log": "the expected {}", "logit": "the odds of {}"}
_PROPORTION_RATIO_TEMPLATES = {
    "beta": "the odds of the expected {}",
    "binomial": "the odds of success in {}",
}


@dataclass(frozen=True)
class _Change:
    """A change in one column that increases a single regressor by `size`."""

    description: str
    size: float = 1.0


def describe_findings(fit: Fit, interval_spec: IntervalSpec) -> list[str]:
    """Return a sentence for each effect of highest |mean| / sd, and a count of those omitted."""
    model = fit.model
    if fit.settings.chains * fit.settings.draws < _MIN_DRAWS:
        return []
    if not isinstance(model, Model):
        sentences = [
            _describe_estimate(fit, label, interval_spec) for label in fit.labels[:MAX_FINDINGS]
        ]
        return sentences + _describe_omitted(len(fit.labels) - len(sentences))
    encoder = model.design.encoder
    if encoder.labels == ("Intercept",) == fit.labels[:1] and _has_only_fixed_terms(model):
        return [_describe_mean(fit, interval_spec)]
    fixed_labels = [
        label
        for label, walk in zip(encoder.labels, encoder.walk_orders, strict=True)
        if label in fit.labels and not walk
    ]
    slopes = [label for label in fixed_labels if label != "Intercept"]
    changes = _find_interpretable_changes(model)
    interpretable = [label for label in slopes if label in changes]
    sentences = _describe_walks(fit, interval_spec) if any(encoder.walk_orders) else []
    candidates = interpretable or ([] if sentences else slopes or list(fit.headline))
    max_count = max(MAX_FINDINGS - len(sentences), 2)
    selected = sorted(candidates, key=lambda label: -_compute_signal_to_noise(fit.chains[label]))[
        :max_count
    ]
    for label in filter(selected.__contains__, candidates):
        sentences.append(
            _describe_effect(fit, label, changes[label], interval_spec)
            if interpretable
            else _describe_estimate(fit, label, interval_spec)
        )
    return sentences + _describe_omitted(len(set(slopes) - set(selected)))


def _find_interpretable_changes(model: Model) -> dict[str, _Change]:
    """Return a change for each coefficient whose column enters exactly one term, by label."""
    design = model.design
    formula, labels = design.formula, design.encoder.labels
    codes = [*formula.factors, *formula.offsets, formula.trials or ""]
    # A slope that varies by group is still the effect with group effects set to zero.
    codes += [
        code
        for special in formula.specials
        if special.kind != "group"
        for code in special.expressions
    ]
    uses = Counter(name for code in codes for name in formula.aliases.find_columns([code]))
    changes = {}
    for term in formula.terms:
        names = formula.aliases.find_columns([str(term)])
        if len(names) != 1 or uses[names[0]] != 1 or names[0] not in design.table:
            continue
        name, code = names[0], str(term).replace(formula.aliases.get_alias(names[0]), "x")
        column, term_name = design.table[name][design.used], formula.aliases.show(str(term))
        term_labels = [
            label for label in labels if re.fullmatch(rf"`?{re.escape(term_name)}`?", label)
        ]
        if code in ("x", "center(x)") and term_labels and is_numeric_column(column):
            changes[term_labels[0]] = _choose_increment(
                name, column.to_numpy(float), model.outcomes.observation_counts
            )
        elif code == "scale(x)" and term_labels:
            changes[term_labels[0]] = _Change(f"Each increase of one standard deviation in {name}")
        elif code in ("log(x)", "np.log(x)") and term_labels:
            changes[term_labels[0]] = _Change(f"Each doubling of {name}", math.log(2))
        elif code in ("x", "C(x)") and len(column):
            changes |= _build_level_contrasts(model, name, term_name)
    return changes


def _choose_increment(name: str, values: np.ndarray, counts: np.ndarray) -> _Change:
    if np.isin(values, (0, 1)).all() and values.any() and not values.all():
        return _Change(f"{name} = 1, against 0,")
    # A power of ten near the column's sd, so that a ratio is neither 1.0001 nor 1e9.
    sd = np.sqrt(np.cov(values, aweights=counts, ddof=0)) if counts.any() else 0.0
    size = 10.0 ** math.floor(math.log10(1.5 * sd)) if sd > 0 else 1.0
    return _Change(f"Each increase of {size:,.10g} in {name}", size)


def _build_level_contrasts(model: Model, name: str, term_name: str) -> dict[str, _Change]:
    design = model.design
    matches = [
        re.fullmatch(rf"`?{re.escape(term_name)}`?\[T\.(.*)\]", label, re.DOTALL)
        for label in design.encoder.labels
    ]
    levels = [match for match in matches if match]
    is_nonreference = design.matrix[:, [match is not None for match in matches]].any(axis=1)
    if is_nonreference.all():
        return {}
    reference = design.table[name][design.used].iloc[int(is_nonreference.argmin())]
    return {match[0]: _Change(f"{name} = {match[1]}, against {reference},") for match in levels}


def _describe_effect(fit: Fit, label: str, change: _Change, interval_spec: IntervalSpec) -> str:
    model, draws = fit.model, change.size * fit.chains[label].ravel()
    link = model.family.link
    target = model.facts().get("Event", model.design.response_name)
    log_match = re.fullmatch(rf"(?:np\.)?log\({ALIAS.pattern}\)", model.design.formula.response)
    if link == "identity" and log_match:
        # A shift in a logarithm multiplies the median.
        unit = f" times the median {model.design.formula.response_columns[0]}"
        effect = _format_draws(draws, interval_spec, np.exp, unit)
    elif link in _RATIO_TEMPLATES:
        quantity = _PROPORTION_RATIO_TEMPLATES.get(
            model.family.name, _RATIO_TEMPLATES[link]
        ).format(target)
        effect = _format_draws(draws, interval_spec, np.exp, f" times {quantity}")
    else:
        quantity = f"the expected {target}" if link == "identity" else f"the {link} of {target}"
        effect = f"a change of {_format_draws(draws, interval_spec, unit=f' in {quantity}')}"
    p_increase = float((draws > 0).mean())
    direction, probability = (
        ("an increase", p_increase) if p_increase > 0.5 else ("a decrease", 1 - p_increase)
    )
    lower, upper = interval_spec.compute_bounds(draws)
    opening = "It could go either way: the" if lower < 0 < upper else "The"
    probability_text = "over 99%" if probability > 0.99 else f"{probability:.0%}"
    # "Associated with", since a regression alone does not establish causation.
    return (
        f"{change.description} is associated with {effect}. "
        f"{opening} probability of {direction} is {probability_text}."
    )


def _has_only_fixed_terms(model: Model) -> bool:
    formula = model.design.formula
    return not (formula.is_dynamic or formula.specials or formula.offsets or formula.trials)


def _describe_mean(fit: Fit, interval_spec: IntervalSpec) -> str:
    event = fit.model.facts().get("Event")
    quantity = (
        f"probability that {event}" if event else f"expected {fit.model.design.response_name}"
    )
    draws = fit.chains["Intercept"].ravel()
    return f"The {quantity} is about {_format_draws(draws, interval_spec, fit.model.family.mean)}."


def _describe_estimate(fit: Fit, label: str, interval_spec: IntervalSpec) -> str:
    has_slopes = isinstance(fit.model, Model) and fit.model.design.formula.predictor_columns
    is_slope = has_slopes and label != "Intercept" and label in fit.model.design.encoder.labels
    name = f"The coefficient of {label}" if is_slope else label
    return f"{name} is about {_format_draws(fit.chains[label].ravel(), interval_spec)}."


def _describe_walks(fit: Fit, interval_spec: IntervalSpec) -> list[str]:
    model = fit.model
    steps = model.time_index.path_steps[[0, -1]]
    # By (first or last step, column of the design matrix, draw).
    coefficients = np.stack([fit.values["beta"]] * 2)
    for block_steps, draws in model.iterate_paths(fit.values, np.unique(steps), fit.seed):
        for step, step_draws in zip(block_steps, draws, strict=True):
            coefficients[np.ix_(steps == step, model.walk_columns)] = step_draws
    link_note = "" if model.family.link == "identity" else f", on the {model.family.link} scale,"
    sentences = []
    for term, column in zip(model.walks, model.walk_columns, strict=True):
        subject, draws = f"The coefficient of {term}{link_note}", coefficients[:, column]
        summaries = interval_spec.summarize(draws)
        if term == "Intercept":
            subject, summaries = _summarize_level(model, coefficients, interval_spec)
        first, last = (
            f"{_format_estimate(mean, lower, upper, interval_spec)} at {format_step(model, step)}"
            for (mean, _, lower, upper), step in zip(summaries, steps, strict=True)
        )
        sentences.append(f"{subject} goes from {first} to {last}.")
    return sentences[:MAX_FINDINGS]


def _summarize_level(
    model: Model, coefficients: np.ndarray, interval_spec: IntervalSpec
) -> tuple[str, np.ndarray]:
    """Name and summarise the response's level with the other columns and offset at their means.

    The intercept alone is the level where every predictor is zero, which may be far from any row.
    """
    rows, counts = model.design.fitted, model.outcomes.observation_counts
    subject = f"The level of {model.design.response_name}"
    if model.event is not None:
        subject = f"The probability that {model.facts()['Event']}"
    elif model.family.has_trials:
        subject += " per trial"
    if counts.any():
        weights = counts / counts.sum()
        level = weights @ rows.matrix @ coefficients + weights @ rows.offset
        if rows.matrix.shape[1] > 1 or rows.offset.any():
            subject += ", with the other terms at their averages,"
    else:
        level = coefficients[:, model.design.encoder.labels.index("Intercept")]
    with np.errstate(over="ignore"):
        return subject, model.family.mean(interval_spec.summarize(level))


def _format_draws(
    draws: np.ndarray,
    interval_spec: IntervalSpec,
    transform: Callable[..., np.ndarray] = np.asarray,
    unit: str = "",
) -> str:
    """Format the median and interval of `draws`, mapped by an increasing `transform`."""
    with np.errstate(over="ignore"):
        median, lower, upper = transform([np.median(draws), *interval_spec.compute_bounds(draws)])
    return _format_estimate(median, lower, upper, interval_spec, unit)


def _format_estimate(
    estimate: float, lower: float, upper: float, interval_spec: IntervalSpec, unit: str = ""
) -> str:
    def format_value(value: float) -> str:
        if not math.isfinite(value) or not 0 < upper - lower < math.inf:
            return f"{value:.3g}"
        # Two digits of the interval's half-width; a ratio near zero keeps two of its own.
        resolution = min((upper - lower) / 2, value if min(lower, value) > 0 else math.inf)
        decimals = 1 - math.floor(math.log10(resolution))
        if abs(value) >= 1e12 or decimals > 8:
            return f"{value:.{max(2, decimals + math.floor(math.log10(abs(value) or 1)) + 1)}g}"
        return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}"

    estimate_text, lower_text, upper_text = (
        re.sub("^-", "−", format_value(value)) for value in (estimate, lower, upper)
    )
    return (
        f"{estimate_text}{unit} ({100 * interval_spec.prob:g}% credible interval "
        f"{lower_text} to {upper_text})"
    )


def _compute_signal_to_noise(draws: np.ndarray) -> float:
    return abs(draws.mean()) / (draws.std() or 1.0)


def _describe_omitted(count: int) -> list[str]:
    return [f"The summary below lists {count:,} more."] if count else []
