"""`po.model`: builds a `Model` from a formula, a table and priors."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from posterity._utils.parallel import limit_blas_threads
from posterity.exceptions import PosterityError, get_choice
from posterity.formula.design import Design
from posterity.formula.design_builder import add_site_column, build_design
from posterity.models.checks.repeated_rows import require_noise_in_repeats
from posterity.models.conjugate.regression import CONJUGATE_MODELS
from posterity.models.families import FAMILIES, Family
from posterity.models.few_rows import FewRowsRegression, has_few_rows
from posterity.models.gaussian_process.regression import GPRegression
from posterity.models.groups.regression import GroupedRegression
from posterity.models.horseshoe import HorseshoeRegression, fill_horseshoe_scales
from posterity.models.model import Model, build_outcomes, compute_r_factor
from posterity.models.parameters import ParameterBlock, assign_priors
from posterity.models.priors import Horseshoe, Prior
from posterity.models.priors.conjugate import JointPrior
from posterity.models.priors.multivariate import replace_priors
from posterity.models.regression import Regression
from posterity.models.terms.fixed import (
    PriorScaler,
    build_auxiliary_blocks,
    build_coefficient_block,
)
from posterity.models.terms.gp import build_gp_blocks
from posterity.models.terms.group import build_group_blocks
from posterity.models.terms.walk import build_walk_blocks
from posterity.models.walks import DYNAMIC_MODELS
from posterity.numerics.least_squares import triangularize_rows

TERM_KINDS: dict[
    str, tuple[Mapping[str, type[Model]], Callable[[PriorScaler], list[ParameterBlock]]]
] = {
    "walk": (DYNAMIC_MODELS, build_walk_blocks),
    "group": (dict.fromkeys(FAMILIES, GroupedRegression), build_group_blocks),
    "gp": ({"gaussian": GPRegression}, build_gp_blocks),
}
"""By kind of latent term: its model class for each family, and its parameter block builder."""
_WEIGHTED_TERM_KINDS = (None, "group")


def model(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    priors: JointPrior | Mapping[str, Prior | float] | None = None,
    time: str | None = None,
    step: Any = None,
    weights: str | None = None,
    event: Any = None,
    missing: str = "error",
) -> Model:
    """Describe a regression. Nothing is sampled until `po.fit`.

    Parameters
    ----------
    formula
        Such as ``"y ~ x + log(z)"``, ``"y ~ x + (1 | g)"`` for a multilevel model, or
        ``"y ~ x + rw1(1)"`` for a time-varying intercept. An exposure is ``offset(log(t))``.
    data
        A DataFrame, or the path of a table.
    family, link
        ``"gaussian"`` or ``"student_t"`` (identity link); ``"bernoulli"``, or ``"binomial"`` with
        ``successes | trials(n) ~ x`` (logit, or probit); ``"poisson"``, ``"negative_binomial"`` or
        ``"gamma"`` (log); ``"beta"`` (logit).
    priors
        `NIG` or `Jeffreys`, or a dict keyed by label or group; the most specific key wins. A
        number fixes its parameter. Whatever is left out gets a default in the data's units.
    time, step
        For walks: the column of numbers or dates, and the length of a step, which is otherwise
        inferred. Without `time`, the times are an index of dates, or else the row numbers.
    weights
        A column of frequency weights: whole numbers that say how many times each row occurred.
    event
        The class of a two-class response whose probability is modelled. It is needed unless the
        classes are 0 and 1, False and True, or no and yes.
    missing
        ``"error"``, or ``"drop"`` to leave incomplete rows out and record how many.

    Examples
    --------
    >>> model = po.model("vs ~ mpg", "data/mtcars.csv", family="bernoulli")
    >>> print(model)  # the equations, the rows used and every prior in force
    """
    options = {"family": family, "link": link, "time": time, "step": step, "weights": weights}
    result = restore_model(formula, data, priors, options | {"event": event, "missing": missing})
    # Not in `restore_model`, since a saved fit must load without these checks.
    with limit_blas_threads():
        require_noise_in_repeats(result)
        if isinstance(result, GPRegression):
            result.require_common_units()
    return result


def restore_model(
    formula: str,
    data: Any,
    priors: Any,
    options: Mapping[str, Any],
    learnt: Mapping[str, Any] | None = None,
) -> Model:
    """Build a model as `po.model` does, reusing the encoder state `learnt` of another model."""
    with limit_blas_threads():
        result = _build_model(formula, data, priors, options, learnt or {})
        _ = result.notes  # Raises before sampling if the posterior is improper.
    return result


def get_written_priors(model: Model) -> Any:
    """Return the priors of `model` without any default, in the form that `po.model` takes."""
    if not isinstance(model.priors, Mapping):
        return model.priors
    written = {key: prior for key, prior in model.priors.items() if key not in model.defaulted}
    horseshoes = {label: prior for label, prior in written.items() if isinstance(prior, Horseshoe)}
    if not horseshoes or model.count < 2:
        return written
    # A horseshoe scale is a default if it equals the one computed from the model's rows.
    scaler = PriorScaler(model.design, model.family, model.outcomes, model.r_factor)
    unscaled = {label: Horseshoe(slab_df=prior.slab_df) for label, prior in horseshoes.items()}
    with suppress(PosterityError):
        for label, default in fill_horseshoe_scales(unscaled, scaler).items():
            assert isinstance(default, Horseshoe)
            prior = horseshoes[label]
            written[label] = Horseshoe(
                None if prior.scale == default.scale else prior.scale,
                None if prior.slab_scale == default.slab_scale else prior.slab_scale,
                prior.slab_df,
            )
    return written


def rebuild_model(model: Model, table: Any, priors: Any, keep_defaults: bool) -> Model:
    """Implement `Model.refit`: build `model` on `table`, with `priors` replacing its own."""
    merged_priors, defaulted = model.priors, model.defaulted
    if not keep_defaults:
        merged_priors, defaulted = get_written_priors(model), frozenset()
    if isinstance(priors, Mapping) and isinstance(merged_priors, Mapping):
        changed = {
            key: prior for key, prior in priors.items() if prior is not merged_priors.get(key)
        }
        replacements: dict[str, Any] = {
            label: changed.get(label, changed.get(block.group))
            for block in model.blocks
            for label in block.labels
            if label in changed or (block.group in changed and label not in priors)
        }
        merged_priors = replace_priors(merged_priors, replacements, model.design.encoder.labels)
        merged_priors = {
            label: prior for label, prior in merged_priors.items() if label not in replacements
        } | changed
        defaulted = defaulted.difference(replacements)
    elif priors is not None:
        merged_priors, defaulted = priors, frozenset()
    time_index = model.design.time_index
    options = {**model.options, "step": time_index.step if time_index else None}
    if table is model.design.table:
        table = add_site_column(table, model.design.sites)
    result = restore_model(model.formula, table, merged_priors, options, model.encoder_state)
    rebuilt = replace(result, defaulted=result.defaulted | defaulted)
    vars(rebuilt)["notes"] = result.notes  # Avoids repeating the separation check.
    return rebuilt


def _build_model(
    formula: str, data: Any, priors: Any, options: Mapping[str, Any], learnt: Mapping[str, Any]
) -> Model:
    family = _resolve_family(options["family"], options.get("link"))
    time, step, weights = (options.get(name) for name in ("time", "step", "weights"))
    if weights is not None and not isinstance(weights, str | int):
        raise PosterityError("weights must be the name of a column. Put them in the table first.")
    weights = None if weights is None else str(weights)
    design = build_design(formula, data, time, step, options["missing"], weights, learnt)
    _require_trials(design, family)
    response, event = family.parse_response(
        design.response, options.get("event"), design.fitted.trials
    )
    outcomes = build_outcomes(design, response)
    r_factor = compute_r_factor(design.matrix, family, outcomes)
    if earlier := learnt.get("earlier"):
        r_factor = triangularize_rows(np.vstack([earlier[0], r_factor]))
    scaler = PriorScaler(design, family, outcomes, r_factor)
    blocks = [build_coefficient_block(scaler), *build_auxiliary_blocks(scaler)]

    model_class: type[Model] = Regression
    if term := _get_term_kind(design):
        model_classes, build_term_blocks = TERM_KINDS[term]
        if family.name not in model_classes:
            raise PosterityError(
                f"A {term} term does not combine with the {family.name} family. "
                f"Its families are {', '.join(model_classes)}."
            )
        model_class, blocks = model_classes[family.name], blocks + build_term_blocks(scaler)
    resolved_priors: Any
    count = scaler.count + int(earlier[1] if earlier else 0)
    if isinstance(priors, JointPrior):
        if term or not family.is_gaussian:
            raise PosterityError(
                f"{type(priors).__name__} is for Gaussian regression with fixed terms alone. Give "
                "this model a dict of priors, such as {'coefficients': Normal(0, 10)}."
            )
        model_class = CONJUGATE_MODELS[type(priors)]
        blocks.append(replace(blocks[-1], name="sigma2", labels=("sigma2",)))
        resolved_priors, defaulted = priors.for_labels(design.encoder.labels), frozenset[str]()
    else:
        resolved_priors, defaulted = assign_priors(blocks, {} if priors is None else priors)
        if any(isinstance(prior, Horseshoe) for prior in resolved_priors.values()):
            if term:
                raise PosterityError(
                    f"Horseshoe does not combine with a {term} term. To shrink these "
                    "coefficients, use Laplace or StudentT."
                )
            model_class, resolved_priors = (
                HorseshoeRegression,
                fill_horseshoe_scales(resolved_priors, scaler),
            )
        elif (
            model_class is Regression
            and family.is_gaussian
            and has_few_rows(count, resolved_priors)
        ):
            model_class = FewRowsRegression
    resolved_options = {
        "link": family.link,
        "step": step if step is None else str(step),
        "event": event,
    }
    resolved_options = {**options, **resolved_options, "weights": weights}
    arguments = (
        design,
        family,
        response,
        event,
        r_factor,
        tuple(blocks),
        resolved_priors,
        defaulted,
        resolved_options,
    )
    return model_class(*arguments, earlier=earlier)


def _resolve_family(name: str, link: str | None) -> Family:
    family = get_choice("family", name, FAMILIES)
    links = {link_name: replace(family, link=link_name) for link_name in family.links}
    return family if link is None else get_choice(f"link for the {name} family", link, links)


def _require_trials(design: Design, family: Family) -> None:
    if family.has_trials and design.formula.trials is None:
        raise PosterityError(
            f"The binomial family needs the trials, as in {design.response_name} | trials(n) ~ x. "
            "For one trial in each row, use family='bernoulli'."
        )
    if design.formula.trials and not family.has_trials:
        raise PosterityError("trials is for family='binomial' (--family binomial).")


def _get_term_kind(design: Design) -> str | None:
    kinds = [
        *["walk"] * design.formula.is_dynamic,
        *(special.kind for special in design.formula.specials),
    ]
    if len(distinct := list(dict.fromkeys(kinds))) > 1:
        raise PosterityError(
            f"A {distinct[0]} term and a {distinct[1]} term do not combine. Keep one kind; for "
            "groups, a factor such as C(g) goes with any term."
        )
    if kinds.count("gp") > 1:
        raise PosterityError("A formula takes one gp term. Put every coordinate in it: gp(x, y).")
    kind = kinds[0] if kinds else None
    if design.weights is not None and kind not in _WEIGHTED_TERM_KINDS:
        raise PosterityError(f"A {kind} term does not take weights. Write the repeated rows out.")
    return kind
