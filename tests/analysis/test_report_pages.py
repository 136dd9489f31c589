import pytest
from matplotlib.figure import Figure

import posterity as po
from posterity.diagnostics.intervals import IntervalSpec
from posterity.reports.html import render_notebook_html
from posterity.reports.page import Picture, build_page

MARKUP_NAME = "<b>$a_1$"


def test_comparison_report_has_sections_and_escapes_names(nig_fit, intercept_only_fit, tmp_path):
    text = po.report(
        po.compare({MARKUP_NAME: nig_fit, "level": intercept_only_fit}), tmp_path / "a.html"
    ).read_text()
    for part in (
        "predicts clearly best",
        "Shared parameters",
        "Predictive checks",
        "Prior against",
    ):
        assert part in text
    assert MARKUP_NAME not in text
    assert "&lt;b&gt;$a_1$" in text


RESULTS = {
    "-143.181": lambda fit, null: po.evidence(fit),
    "closed form": lambda fit, null: po.evidence(null.model),
    "FBST e-value of dist = 0.15": lambda fit, null: po.e_value(fit, {"dist": 0.15}),
    "with pD": lambda fit, null: po.dic(fit),
    "9.12e6": lambda fit, null: po.bayes_factor(fit, null),
    "8.07e6": lambda fit, null: po.hypothesis(fit, "dist"),
    "dist within -0.1 to 0.1": lambda fit, null: po.hypothesis(fit, "dist", (-0.1, 0.1)),
    "0.0205": lambda fit, null: po.equivalence(fit),
    "80% highest-density": lambda fit, null: po.sensitivity(
        fit, {MARKUP_NAME: None}, prob=0.8, seed=1
    ),
    "Prior predictive check": lambda fit, null: po.predictive_check(fit.model, seed=1),
    "LOO: elpd -130": lambda fit, null: po.loo(fit),
    "0 of 0 trials": lambda fit, null: po.proportion(0, 0, po.Beta(0.5, 0.5)),
    "7.25e14": lambda fit, null: po.proportion([40, 50], [50, 50]).test(),
    "over 99.9%": lambda fit, null: po.proportions({MARKUP_NAME: (0, 10**9), "B": (10**9, 10**9)}),
}


@pytest.mark.parametrize("expected", RESULTS)
def test_result_page_contains_estimate(nig_fit, nig_null_fit, expected):
    assert expected in repr(build_page(RESULTS[expected](nig_fit, nig_null_fit), IntervalSpec()))


def test_notebook_html_of_proportion():
    assert "about 0.578" in render_notebook_html(po.proportion(58, 100))


def test_hypothesis_plot_density_ratio_equals_bayes_factor():
    result = po.proportion(4, 9, po.Beta(2, 3)).test(0.6, alternative="greater")
    (picture, *_) = build_page(result, IntervalSpec()).sections[0].parts
    assert isinstance(picture, Picture)
    markers = [line for line in picture.figure.axes[0].lines if line.get_marker() == "o"]
    prior, posterior = (marker.get_ydata()[0] for marker in markers)
    assert posterior / prior == pytest.approx(2.089128703049619)


def test_predictive_check_plot_for_walks_and_binary_response(walk_fit, logistic_fit):
    left, right = (figure := Figure()).subplots(1, 2)
    assert po.plots.predictive_check(walk_fit, ax=left) is figure
    po.plots.predictive_check(logistic_fit, ax=right)
    assert len(left.lines) > 30
    assert [bar.get_height() for bar in right.patches] == [18 / 32, 14 / 32]
    with pytest.raises(po.PosterityError, match=r"result of po\.compare"):
        po.plots.comparison(walk_fit)
