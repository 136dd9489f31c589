"""Parsing of formulas and priors, and the encoder state that a model retains."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import posterity as po
from posterity.models.prior_distributions import to_scipy_distribution
from posterity.models.priors import PRIORS
from posterity.models.priors.parser import parse_prior, parse_priors

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=24),
        "x": RNG.integers(1, 101, 24),
        "z": RNG.normal(size=24),
        "g": list("abc") * 8,
        "h": [1, 1, 2, 2] * 6,
    }
)
NIG = po.NIG(0, 100, 3, 1)
deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def test_predict_rejects_unseen_level_and_accepts_single_level():
    fit = po.fit(po.model("y ~ g", DATA, priors=NIG), seed=1)
    with pytest.raises(po.PosterityError, match=r"g has .*zzz.*a, b, c"):
        fit.predict(pd.DataFrame({"g": ["a", "zzz"]}))
    assert fit.predict(DATA[2:3]).iloc[0].to_numpy() == pytest.approx(fit.predict().iloc[2])


@pytest.mark.parametrize("term", ["poly(x, 2)", "scale(x)", "I(scale(x) ** 2)"])
def test_refit_reuses_transform_state(term):
    model = po.model(f"y ~ {term}", DATA)
    assert model.design.rows(DATA[:1]).matrix == pytest.approx(model.design.matrix[:1])
    refitted = model.refit(DATA[:7])
    assert refitted.design.matrix == pytest.approx(model.design.matrix[:7])
    assert (refitted.priors, refitted.defaulted) == (model.priors, model.defaulted)


def test_refit_replaces_given_priors():
    model = po.model("y ~ x", DATA, priors={"x": po.Normal(1, 1)})
    refitted = model.refit(DATA[:0], {"coefficients": po.Laplace(0, 2)})
    assert refitted.priors == model.priors | dict.fromkeys(["Intercept", "x"], po.Laplace(0, 2))
    assert refitted.defaulted == {"sigma"}


def test_integer_powers_do_not_overflow_and_caret_is_power():
    matrix = po.model("y ~ 0 + I(x**10) + I(x^2)", DATA).design.matrix
    assert matrix == pytest.approx(DATA[["x"]].to_numpy(float) ** [10, 2])


def test_nig_positional_values_follow_formula_order():
    model = po.model("y ~ x:z + x", DATA[:0], priors=po.NIG([1, 2, 3], 1, 3, 1))
    assert model.exact().mean.to_dict() == pytest.approx({"Intercept": 1, "x:z": 2, "x": 3})


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_default_priors_scale_with_response(family):
    formula = "y ~ z + (1 + z | g)"
    metres = po.model(formula, DATA, family=family).priors
    millimetres = po.model(formula, DATA.assign(y=DATA.y * 1000), family=family).priors
    for label in ("Intercept", "z", "sigma", "sigma_group[z|g]"):
        assert millimetres[label].width == pytest.approx(1000 * metres[label].width, rel=1e-4)


@pytest.mark.parametrize(
    ("terms", "priors", "message"),
    [
        ("I(x - x.mean())", None, "mean"),
        ("x", {"xx": po.Normal(0, 1)}, "Did you mean 'x'"),
        ("x", {"sigma": po.Normal(0, 1)}, "allows negative"),
        ("x", {"x": po.LKJ(1)}, "nothing else takes LKJ"),
        ("x", {"sigma": po.Horseshoe()}, "allows negative"),
        ("x + 1 | g", None, "brackets of its own"),
        ("x * (1 | g)", None, "brackets of its own"),
        ("x - (1 | g)", None, "only be added"),
        ("(1 | g + h)", None, "Cannot read the group term"),
        ("(1 | log(x))", None, "Cannot read the group term"),
        ("(1 | g) + (z | g)", None, "Intercept varies by g in two terms"),
        ("(1 | g:h) + (1 | h:g)", None, "in two terms"),
        ("(1 | y)", None, "response"),
        ("(1 + y | g)", None, "response"),
        ("(rw1(1) | g)", None, "walk"),
        ("rw1(1) + (1 | g)", None, "do not combine"),
        ("rw1(0 + g)", None, "remove the fixed intercept"),
        ("RW1(1)", None, "Did you mean 'rw1'"),
        ("(C(x) | g)", None, "limit is 8"),
        ("(1 | g)", NIG, "fixed terms alone"),
        ("x + (1 | g)", {"x": po.Horseshoe()}, "does not combine"),
        ("(1 | g)", {"sigma_group": po.Flat()} | {"Intercept": po.Flat()}, "3 groups"),
        ("(1 | g)", {"Intercept|g[a]": 0}, "Unknown parameter"),
        ("(z | g)", {"cor_group": po.Normal(0, 1)}, "take LKJ"),
        ("(z + x | g)", {"cor_group": -0.9}, "no correlation matrix"),
        ("(z + x | g)", {"cor_group[z,x|g]": 0}, "form one matrix"),
    ],
)
def test_model_rejects_invalid_formula_or_priors(terms, priors, message):
    with pytest.raises(po.PosterityError, match=message):
        po.model(f"y ~ {terms}", DATA, priors=priors)


@pytest.mark.parametrize(
    ("terms", "headline"),
    [
        ("(1|g)", ["Intercept|g"]),
        ("(z | g)", ["Intercept|g", "z|g", "Intercept,z|g"]),
        ("(1 + z || g)", ["Intercept|g", "z|g"]),
        ("(1 | g) + (0 + z | C(g))", ["Intercept|g", "z|g"]),
        ("(1 | g/h)", ["Intercept|g", "Intercept|g:h"]),
    ],
)
def test_group_term_labels(terms, headline):
    model = po.model(f"y ~ {terms}", DATA)
    names = [f"{'cor' if ',' in name else 'sigma'}_group[{name}]" for name in headline]
    assert model.headline == ("Intercept", "sigma", *names)
    assert "Intercept|g[a]" in model.labels


TOKENS = [*"xzgh10()|+-*/:.~,`' ", "||", "(1|g)", "offset(", "log(", "I(", "C(", "rw1(", "gp("]


def test_arbitrary_formula_builds_or_raises_posterity_error():
    accepted_texts = []

    @deterministic_settings
    @given(st.lists(st.sampled_from(TOKENS), max_size=7).map("".join))
    @example("z")
    @example("(1|g)")
    def check_example(text):
        with suppress(po.PosterityError):
            model = po.model(f"y ~ x + {text}", DATA)
            assert len(set(model.labels)) == len(model.labels)
            accepted_texts.append(text)

    check_example()
    assert len(accepted_texts) >= 4


@settings(deterministic_settings, max_examples=25)
@given(st.permutations(["x", "log(x):z", "offset(z)", "(1 | g)", "(0 + z | h)"]))
def test_model_is_invariant_to_term_order(terms):
    model = po.model(f"y ~ {' + '.join(terms)}", DATA)
    assert set(model.headline) == {
        *("Intercept", "x", "log(x):z", "sigma", "sigma_group[Intercept|g]", "sigma_group[z|h]")
    }
    assert model.design.fitted.offset == pytest.approx(DATA.z)


@deterministic_settings
@given(
    st.sampled_from(
        [prior_class for prior_class in PRIORS.values() if hasattr(po, prior_class.__name__)]
    ),
    st.lists(st.floats(0.01, 100), min_size=3),
    st.text(),
)
def test_prior_repr_round_trip_and_scipy_density(prior_class, numbers, arbitrary_text):
    prior = prior_class(*numbers[: len(prior_class.__match_args__)])
    assert parse_prior(repr(prior)) == prior
    assert parse_priors([f"I(x >= 2)={prior!r}"]) == {"I(x >= 2)": prior}
    if distribution := to_scipy_distribution(prior):
        values = np.array([-1, 0.01, 0.5, 3])
        if prior_class is po.Laplace:
            # SciPy takes the log of the density, which underflows beyond 700 scales.
            values = values[np.abs(values - prior.loc) < 700 * prior.scale]
        assert prior.log_density(values) == pytest.approx(distribution.logpdf(values))
    with suppress(po.PosterityError):
        parse_priors([arbitrary_text])
