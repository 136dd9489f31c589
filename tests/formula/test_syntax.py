"""The tokenizer and the syntax tree are lossless, and keep quoted text out of the structure."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posterity as po
from posterity.formula.syntax import (
    Kind,
    find_calls,
    find_function_names,
    format_tokens,
    parse_syntax,
    replace_nodes,
    split_operands,
    split_summands,
    tokenize,
)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *((text, Kind.NUMBER) for text in ("2", "2.", ".5", "1e-3", "1.5E+10")),
        *((text, Kind.NAME) for text in ("x", "a.b", "1st", "1.2.3", "é")),
        *((text, Kind.STRING) for text in ("'a + `b`'", '"it\'s"', r"'it\'s'")),
        ("`a (b) ~ 'c'`", Kind.QUOTED_NAME),
        (".", Kind.DOT),
        ("**", Kind.OPERATOR),
    ],
)
def test_tokenize_single_token(text, kind):
    assert [(token.kind, token.text) for token in tokenize(text)] == [(kind, text)]


def test_tokenize_function_and_keyword():
    words = [(token.kind, token.text) for token in tokenize("f (k = x == z)") if token.text > ">"]
    assert words == [(Kind.FUNCTION, "f"), (Kind.KEYWORD, "k"), (Kind.NAME, "x"), (Kind.NAME, "z")]


def test_find_function_names_ignores_quoted_text():
    assert find_function_names("y ~ `rw1(x)` + C(g, Sum('lag(x)'))") == ["C", "Sum"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text("xe1. \n()[]{}'\"`\\~|+-*/:^,=>", max_size=15))
def test_source_text_round_trip(text):
    assert format_tokens(tokenize(text)) == text.strip()
    try:
        root = parse_syntax(text)
    except po.PosterityError:
        return
    assert str(root) == replace_nodes(root, lambda node: None) == text.strip()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a * b - log(c + d) + (1 | g)", [("", "a * b"), ("-", "log(c + d)"), ("+", "(1 | g)")]),
        ("-1 + `a+b`", [("", ""), ("-", "1"), ("+", "`a+b`")]),
        ("a + b | g", [("", "a + b | g")]),
    ],
)
def test_split_summands(text, expected):
    assert [(sign, str(node)) for sign, node in split_summands(parse_syntax(text))] == expected


def test_split_operands_across_precedence_levels():
    operands = split_operands(parse_syntax("g:h / k"), ("/", ":"))
    assert [f"{operator}{node}" for operator, node in operands] == ["g", ":h", "/k"]


def test_replace_nodes_keeps_whitespace():
    root = parse_syntax("y ~  log( lag(x) )")
    lag = find_calls(root)[1]
    assert replace_nodes(root, lambda node: "z" if node is lag else None) == "y ~  log( z )"


@pytest.mark.parametrize(("text", "bracket"), [("log(x", "("), ("x) + (z", ")"), ("(x]", "]")])
def test_unmatched_bracket_rejected(text, bracket):
    with pytest.raises(po.PosterityError, match=rf"unmatched '\{bracket}'"):
        parse_syntax(text)


@pytest.mark.parametrize("text", ["(" * 3000 + "x" + ")" * 3000, "x + " * 3000 + "x"], ids=len)
def test_large_formula_does_not_recurse(text):
    assert str(parse_syntax(text)) == text
