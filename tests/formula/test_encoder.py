"""Design matrices are correct, are reproduced on new rows, and evaluate only listed functions."""

import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.special import expit

import posterity as po
from posterity.formula.encoder import fit_encoder
from posterity.formula.parser import parse_formula


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=60),
            "x": rng.uniform(1, 9, 60),
            "z": rng.normal(size=60),
            "n": rng.integers(1, 101, 60),
            "g": rng.choice(list("abc"), 60),
            "h": rng.choice(list("uv"), 60),
            "k": rng.choice([4, 6, 12], 60),
        }
    )


def encode_terms(terms, rows, state=None):
    encoder, matrix = fit_encoder(parse_formula(f"y ~ {terms}", list(rows)), rows, state)
    return encoder, pd.DataFrame(matrix, columns=encoder.labels)


@pytest.mark.parametrize(
    "terms",
    [
        *("x * z", "g", "0 + g", "g * h", "g:h", "0 + g:h", "x:g", "g / x", "x * g * h"),
        *("g:h + x + g", "C(k)", "C(k, Treatment(6))", "C(g, Sum) * x", "0 + C(g, Sum)"),
        *("C(g, levels=['c', 'a', 'b'])", "C(g, Treatment(reference='b')):z + z", "C(x > 4)"),
        *("poly(x, 4)", "poly(x, 2):g", "poly(x, 2) * poly(z, 3)", "scale(x) + center(z)"),
        *("bs(x, df=6)", "bs(x, knots=[3, 5], degree=2)", "cr(x, df=4, constraints='center')"),
        *("cc(x, df=4)", "np.log(x) + I(x ** 2 / 3)", "I((x > 4) & (g == 'a'))"),
        *("scale(x, center=2, scale=3)", "scale(x, ddof=0)", "np.where(z > 0, x, 0)"),
    ],
)
def test_matrix_matches_formulaic(terms, rows):
    actual, expected = encode_terms(terms, rows)[1], formulaic.model_matrix(terms, rows)
    assert sorted(actual) == sorted(expected)
    np.testing.assert_allclose(actual, expected[actual.columns].astype(float), atol=1e-12)


def test_bases_match_definitions(rows):
    x = rows[["x"]].to_numpy()
    raw = x ** np.arange(1, 6)
    standard = (raw - raw.mean(axis=0)) / raw.std(axis=0, ddof=1)
    spaced = (x - np.linspace(x.min(), x.max(), 5)) / (np.ptp(x) / 4 / 2)
    for terms, expected in {
        "poly(x, 5, raw=True)": raw,
        "powers(x, 5)": standard,
        "scale(poly(x, 5, raw=True))": standard,
        "bumps(x, 5)": np.exp(-(spaced**2) / 2),
        "sigmoids(x, 5)": expit(spaced),
        "bumps(x, 3, width=2, lower=0, upper=10)": np.exp(-((x - [0, 5, 10]) ** 2) / 8),
    }.items():
        matrix = encode_terms(f"0 + {terms}", rows)[1]
        assert matrix.columns[0] == f"{terms}[1]"
        np.testing.assert_allclose(matrix, expected, atol=1e-12)


def test_poly_orthonormal_far_from_zero():
    years = pd.DataFrame({"y": 0.0, "t": 1.7e9 + 86400 * np.arange(400.0)})
    matrix = encode_terms("0 + poly(t, 25)", years)[1].to_numpy()
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(25), atol=1e-10)


def test_spline_extrapolation(rows):
    encoder = encode_terms("0 + bs(x, knots=[5])", rows)[0]
    knots = [rows.x.min()] * 4 + [5] + [rows.x.max()] * 4
    expected = BSpline.design_matrix([0.0, 10.0], knots, 3, extrapolate=True).toarray()[:, 1:]
    np.testing.assert_allclose(encoder.encode(pd.DataFrame({"x": [0, 10]})), expected)


STATEFUL_TERMS = [
    *("poly(x, 2)", "scale(x)", "center(x):g", "powers(x, 3)", "bumps(x, 4)", "sigmoids(x, 3)"),
    *("bs(x, df=5)", "cr(x, df=4, constraints='center')", "cc(x, df=4)", "poly(scale(x), 2)"),
    *("I(scale(x) * scale(x))", "I(center(x) ** 2 + center(x))", "C(center(x) > 0)"),
    "I(poly(x, 2) * z)",
]


@pytest.mark.parametrize("terms", STATEFUL_TERMS)
def test_stateful_terms_encode_row_subsets(terms, rows):
    encoder, matrix = encode_terms(terms, rows)
    state = json.loads(json.dumps(encoder.state))
    for size in (0, 1, 2):
        subset = rows[:size]
        np.testing.assert_allclose(encoder.encode(subset), matrix[:size], atol=1e-12)
        restored = encode_terms(terms, subset[subset.columns[::-1]], state)[1]
        pd.testing.assert_frame_equal(restored, matrix[:size], atol=1e-12)


def test_transform_state_after_load(rows, tmp_path):
    model = po.model("y ~ poly(x, 2) + I(scale(z) * scale(z)) + g", rows, priors=po.Jeffreys())
    fit = po.fit(model, seed=1)
    fit.save(tmp_path / "fit.nc")
    single_row = po.load(tmp_path / "fit.nc").predict(rows[:1])
    pd.testing.assert_frame_equal(single_row, fit.predict(rows)[:1])


@pytest.mark.parametrize(
    "terms", ["I(x - x.mean())", "I(x - np.mean(x))", "I(x / max(x))", "scale(x, center=z)"]
)
def test_cross_row_expression_rejected(terms, rows):
    with pytest.raises(po.PosterityError):
        encode_terms(terms, rows)


def test_integer_powers_and_caret(rows):
    small = rows.astype({"n": "int8"})
    matrix = encode_terms("0 + I(n**10) + I(n^2) + n:k + I(2^n) + I(n**-1) + I(1 + 2*n^2)", small)[
        1
    ]
    n = rows.n.astype(float)
    expected = [n**10, n**2, n * rows.k, 2**n, 1 / n, 1 + 2 * n**2]
    np.testing.assert_allclose(matrix, np.column_stack(expected))


def test_comparisons_as_numbers(rows):
    matrix = encode_terms("0 + I((x > 3) + (x > 5))", rows)[1]
    np.testing.assert_array_equal(matrix.iloc[:, 0], 1.0 * (rows.x > 3) + (rows.x > 5))


def test_large_integer_levels_distinct():
    ids = pd.DataFrame({"y": 0.0, "id": [2**60, 2**60 + 1]})
    np.testing.assert_array_equal(encode_terms("0 + C(id)", ids)[1], np.eye(2))


@pytest.mark.parametrize("terms", ["g", "C(g)", "x:g", "C(g, Sum)", "I(g)"])
def test_unseen_level_error_lists_known_levels(terms, rows):
    encoder, matrix = encode_terms(terms, rows)
    with pytest.raises(po.PosterityError, match=r"g.*zzz.*a, b, c"):
        encoder.encode(pd.DataFrame({"g": ["a", "zzz"], "x": 1.0}))
    np.testing.assert_array_equal(encoder.encode(rows[rows.g == "c"]), matrix[rows.g == "c"])


@pytest.mark.parametrize("dtype", ["int64", "float64", "str", "category"])
def test_levels_independent_of_dtype(dtype, rows):
    encoder, matrix = encode_terms("C(k)", rows)
    assert encoder.labels == ("Intercept", "C(k)[T.6]", "C(k)[T.12]")
    np.testing.assert_array_equal(encoder.encode(rows.astype({"k": dtype})), matrix)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("I(log(z) > 0)", r"log\(z\) is infinite or undefined in row"),
        ("scale(log(z))", r"log\(z\) is infinite or undefined in row"),
        ("I(x > 1 & z)", "each in brackets"),
        ("I(x == 'a')", "text and numbers"),
        ("log(g)", "must hold numbers"),
        ("I(g > 'a')", "no order"),
        ("poly(k, 3)", "4 or more different values, and the rows hold 3"),
        ("poly(x, 2.5)", "whole number"),
        ("poly(x, 10**9)", "whole number"),
        ("bs(x, df=100000)", "whole number"),
        ("bs(x, knots=[50])", "within the range"),
        ("bumps(x, 3, lower=2, upper=1)", "must be under"),
        ("bumps(x, 3, width=0)", "positive"),
        ("poly(x, 20):poly(z, 20):poly(n, 20)", "limit is 5,000"),
        ("C(g, Treatment('q'))", "not among its levels: a, b, c"),
        ("C(g, levels=['a', 'b'])", "does not know: c"),
        ("I(x * 9**9**9)", "infinite"),
    ],
)
def test_invalid_term_messages(terms, message, rows):
    with pytest.raises(po.PosterityError, match=message):
        encode_terms(terms, rows)


# Each would leave a file in the working directory, if it ran.
UNSAFE_EXPRESSIONS = [
    *("np.save('made', x)", "np .save('made', x)", "numpy.save('made', x)", "x.to_csv('made')"),
    *("`x`.to_csv('made')", "I(x).tofile('made')", "{open('made', 'w') and x}"),
    *("I(x + len(open('made', 'w').name))", "I(x + \uff4f\uff50\uff45\uff4e('made', 'w'))"),
    *('I(x + eval(\'open("made", "w")\'))', "I(x + __import__('os').mkdir('made'))"),
    *("I([open('made', 'w') for x in x])", "I((lambda: open('made', 'w'))() + x)"),
    *("I(x if open('made', 'w') else x)", "I((x := open('made', 'w')))", "I(x[open('made', 'w')])"),
    *("getattr(x, 'to_csv')('made')", "log.__self__(x)", "np.log.at(x, open('made', 'w'))"),
    *("C(g, levels=[open('made', 'w')])", "C(g, Treatment(open('made', 'w')))", "Q('x')"),
    *("poly(x, *[open('made', 'w')])", "poly(x, **{'degree': open('made', 'w')})"),
    *("scale(x, _state=open('made', 'w'))", "scale(x, state=1)", "log(x, z)", "log(x, out=z)"),
    'scale(x, center=\'"+str(open("made", "w"))+"\')',
    'I(x + f\'{open("made", "w")}\')',
    "I(x + \\\n open('made', 'w'))",
    "I(x # \n + open('made', 'w'))",
    "I(" + "-" * 5000 + "x)",
    "I(" + "(" * 500 + "x" + ")" * 500 + ")",
]


@pytest.mark.parametrize("expression", UNSAFE_EXPRESSIONS, ids=range(len(UNSAFE_EXPRESSIONS)))
def test_unlisted_functions_not_executed(expression, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for pattern in ("y ~ {}", "{} ~ z", "y ~ offset({})", "y ~ rw1({})", "y ~ z + ({} | h)"):
        with pytest.raises(po.PosterityError):
            po.model(pattern.replace("{}", expression), rows)
    assert not list(tmp_path.iterdir())


def test_code_like_names_not_executed(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "open('made', 'w')"
    renamed = rows.assign(g=rows.g.replace("b", code + "{0}")).rename(columns={"x": code})
    matrix = encode_terms(f"scale(`{code}`) + g", renamed)[1]
    np.testing.assert_allclose(matrix.iloc[:, 1], encode_terms("scale(x)", rows)[1].iloc[:, 1])
    assert not list(tmp_path.iterdir())


ATOMS = st.sampled_from(["x", "z", "g", "k", "2", "0.5", "'a'", "None", "True", "Sum", "[1, 2]"])
FUNCTION_NAMES = st.sampled_from(
    [
        "I",
        "C",
        "log",
        "where",
        "maximum",
        "scale",
        "center",
        "poly",
        "powers",
        "bumps",
        "bs",
        "cr",
        "cc",
        "Sum",
    ]
)
OPERATORS = st.sampled_from(["+", "-", "*", "/", "^", "%", "&", "==", "<"])


def _build_call_strategy(inner):
    return st.builds(
        lambda name, parts: f"{name}({', '.join(parts)})",
        FUNCTION_NAMES,
        st.lists(inner, max_size=3),
    )


EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        _build_call_strategy(inner) | st.builds("({} {} {})".format, inner, OPERATORS, inner)
    ),
    max_leaves=5,
)


def test_generated_terms_reproducible_or_rejected(rows):
    accepted_terms = []

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(_build_call_strategy(EXPRESSIONS))
    @example("log(x)")
    @example("poly(x, 2)")
    def check_example(term):
        try:
            encoder, matrix = encode_terms(term, rows)
        except po.PosterityError:
            return
        np.testing.assert_allclose(encoder.encode(rows[3:5]), matrix[3:5], atol=1e-12)
        accepted_terms.append(term)

    check_example()
    assert len(accepted_terms) >= 5


@pytest.mark.parametrize(
    ("response", "options"), [("y", {"weights": "n"}), ("k | trials(m)", {"family": "binomial"})]
)
def test_counts_with_three_numeric_predictors(response, options, rows):
    table = rows.assign(m=20)
    matrix = po.model(f"{response} ~ x + z + log(x)", table, **options).design.matrix
    np.testing.assert_array_equal(matrix[:, 1:], np.column_stack([rows.x, rows.z, np.log(rows.x)]))
