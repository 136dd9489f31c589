"""Formula text is parsed into its response, terms, offsets, trials and special terms."""

import pandas as pd
import pytest

import posterity as po
from posterity.formula.parser import parse_formula

COLUMNS = ["y", "n", "x", "z", "g", "h", "a ~ (b | c", "rw1(t)"]


def test_parse_formula_components():
    text = "y | trials(n) ~ rw2(z) - offset(log(n)) + x + (x || g / h)"
    formula = parse_formula(text, COLUMNS)
    show = formula.aliases.show
    assert (show(formula.response), show(formula.trials)) == ("y", "n")
    assert list(map(show, formula.offsets)) == ["-(log(n))"]
    terms = [(show(str(term)), order) for term, order in formula.terms.items()]
    assert terms == [("1", 0), ("z", 2), ("x", 0)]
    groups = [special.term for special in formula.specials]
    assert [formula.aliases.find_columns(term.factors) for term in groups] == [["g"], ["g", "h"]]
    assert not any(term.is_correlated for term in groups)


def test_quoted_names_are_not_syntax():
    formula = parse_formula("y ~ `a ~ (b | c` + `rw1(t)` + I(g == '~ . | offset(n)')", COLUMNS)
    assert formula.predictor_columns == ["a ~ (b | c", "rw1(t)", "g"]
    assert (formula.is_dynamic, formula.specials, formula.offsets) == (False, (), ())


def test_dot_excludes_used_columns():
    formula = parse_formula("y ~ . - z + offset(n) + (1 | g)", COLUMNS[:6])
    assert formula.predictor_columns == ["x", "h"]


def test_string_with_escaped_quote_or_backslash():
    table = pd.DataFrame({"y": [1.0, 3, 2, 5, 4, 7], "g": ["it's", "a\\b", "c"] * 2})
    matrix = po.model(r"y ~ I(g == 'it\'s') + I(g == 'a\\b')", table).design.matrix
    assert matrix[:3, 1:].tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x ~ z", "needs one ~"),
        ("y ~ log(x", r"unmatched '\('"),
        ("y | x ~ z", "takes only trials"),
        ("y + x ~ z", "one column or one function"),
        ("cbind(y, n) ~ x", r"successes \| trials\(n\)"),
        ("y ~ x:offset(n)", "offset is added as a term of its own"),
        ("y ~ x:rw1(z)", "walk must be added as a term of its own"),
        ("y ~ x:gp(z)", r"gp\(...\) must be added as a term of its own"),
        ("y ~ x | g", "brackets of its own"),
        ("y ~ (1 | g + h)", r"group term \(1 \| g \+ h\)"),
        ("y ~ x - (1 | g)", "can only be added"),
        ("y ~ x + rw1(x - x)", r"rw1\(x - x\) holds no term"),
        ("y ~ RW1(x)", "Unknown term"),
        (r"y ~ I(g == 'a\n')", "escape sequence"),
    ],
)
def test_invalid_formula_messages(text, message):
    with pytest.raises(po.PosterityError, match=message):
        parse_formula(text, COLUMNS)
