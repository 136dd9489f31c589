import html
import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import posterity as po
from posterity._utils.display import Displayable
from posterity.reports import html as reports
from posterity.reports.page import build_page
from posterity.workflows.reproduction import format_reproduction_code
from posterity.workflows.storage.model_record import compute_fingerprint
from tests.support import load_table

NAMES = [
    *("Resistência", "dose mg", "mg/dl", "1b", "sigma", "chain", "a<b"),
    *("<script>x</script>", r"$\frac{a$", "_id", "=1+1"),
]
RESPONSE = "<b>y</b> & $z$"
PRIOR = po.NIG(0, 100, 3, 100)
# The report allows no script, so a page around it does the looking.
PROBE = """<meta charset="utf-8"><body><script>
function look(frame) {{
  const page = frame.contentDocument, all = (query) => [...page.querySelectorAll(query)];
  const overflows = (each) => each.scrollWidth > each.clientWidth + 1;
  frame.dataset.found = JSON.stringify({{
    title: page.querySelector("h1").innerText,
    rows: all("tbody th").map((each) => each.innerText),
    images: all("img").map((each) => [each.naturalWidth, each.alt]),
    foreign: all("script, b, link, [src]:not([src^='data:']), [href]:not([href^='#'])").length,
    page_overflows: overflows(page.documentElement),
    cut_tables: all("table").filter((t) => t.offsetWidth > t.parentNode.clientWidth + 1).length,
  }});
}}</script><iframe onload="look(this)" width="380" srcdoc="{screen}"></iframe>
<iframe onload="look(this)" width="690" srcdoc="{paper}"></iframe>"""


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A fit whose columns have awkward names, after a save and a load."""
    numbers = np.random.default_rng(1).normal(size=(60, len(NAMES) + 1))
    rows = pd.DataFrame(numbers, columns=[RESPONSE, *NAMES])
    formula = f"`{RESPONSE}` ~ " + " + ".join(f"`{name}`" for name in NAMES)
    path = tmp_path_factory.mktemp("report") / "fit.nc"
    po.fit(po.model(formula, rows, priors=PRIOR), seed=1).save(path)
    return po.load(path)


@pytest.fixture(scope="module")
def written(awkward, tmp_path_factory):
    return po.report(awkward, tmp_path_factory.mktemp("report") / "r.html", prob=0.9)


def chromium(page, *options):
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    offline = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND")
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [program, "--headless", "--no-sandbox", *offline, profile, *options, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_special_characters_keep_labels(awkward):
    labels = [f"`{name}`" if name in ("sigma", "chain") else name for name in NAMES]
    assert list(awkward.summary().index) == ["Intercept", *labels, "sigma", "sigma2"]
    figure = po.plots.posterior(awkward, labels)
    figure.draw_without_rendering()
    texts = {text.get_text().replace(r"\$", "$").strip("\u200b") for text in figure.findobj(Text)}
    assert set(labels) <= texts


def test_report_fits_phone_and_page_widths(awkward, written):
    text = written.read_text()
    paper = text.replace("@media print", "@media all")
    probe = written.with_name("probe.html")
    probe.write_text(PROBE.format(screen=html.escape(text), paper=html.escape(paper)))
    measurements = re.findall(r'data-found="([^"]*)"', chromium(probe, "--dump-dom"))
    phone, printed = (json.loads(html.unescape(text)) for text in measurements)
    assert phone["title"] == awkward.model.formula
    assert set(awkward.labels) <= set(phone["rows"])
    assert len(phone["images"]) >= 4
    assert all(width > 500 and len(alt) > 20 for width, alt in phone["images"])
    assert (phone["foreign"], phone["page_overflows"]) == (0, False)
    assert (printed["cut_tables"], printed["page_overflows"]) == (0, False)


def test_printed_report_has_figures(written):
    chromium(written, f"--print-to-pdf={(pdf := written.with_suffix('.pdf'))}")
    content = pdf.read_bytes()
    assert content.count(b"/Subtype /Image") >= written.read_text().count("<img ")
    assert 3 <= len(re.findall(rb"/Type /Page\b", content)) <= 15


def test_report_section_order(awkward, written):
    text = html.unescape(re.sub(r'data:[^"]*|(?s:<style>.*</style>)', "", written.read_text()))
    lead, *_, last = text.split("<section")
    assert "Convergence: passed" in lead
    assert "What the model finds" in lead
    for needed in (
        format_reproduction_code(awkward),
        compute_fingerprint(awkward.model.design.table),
        np.__version__,
    ):
        assert needed in last
    assert set(re.findall(r"(\d+)% (?:highest-density )?interval", text)) == {"90"}


def test_failed_write_preserves_existing_report(awkward, tmp_path):
    (path := tmp_path / "r.html").write_text("old")
    with pytest.raises(po.PosterityError, match=r"call po\.fit first"):
        po.report(awkward.model, path, overwrite=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.filterwarnings("ignore:Verdict")
@pytest.mark.parametrize(
    ("formula", "options", "settings"),
    [
        ("mpg ~ wt + C(am)", {"priors": po.NIG([30, -1, 0], 9, 2, 1 / 3)}, {}),
        ("mpg ~ wt", {"priors": {"wt": po.Normal(0, 1 / 3), "sigma": 3}}, {"chains": 2, "thin": 2}),
        ("vs ~ mpg", {"family": "bernoulli", "event": 0}, {"init": {"mpg": 0.1}, "tune": 30}),
    ],
)
def test_reproduction_code_gives_same_draws(formula, options, settings):
    fit = po.fit(po.model(formula, load_table("mtcars"), **options), draws=200, seed=5, **settings)
    exec(format_reproduction_code(fit), made := {"data": load_table("mtcars")})
    pd.testing.assert_frame_equal(made["fit"].draws(), fit.draws(), check_exact=True)


def test_fingerprint_ignores_dtypes():
    cars = load_table("cars")
    assert compute_fingerprint(cars.astype(float)[["dist", "speed"]]) == compute_fingerprint(cars)
    changed = [cars[::-1], cars[1:], cars.rename(columns=str.upper), cars.replace(120, 120.001)]
    assert len({compute_fingerprint(table) for table in [cars, *changed]}) == 5


def test_report_names_versions_of_older_fit(awkward):
    older = replace(awkward, run=replace(awkward.run, versions={"pymc": "6.0.0"}))
    assert (
        reports.build_reproduction_section(older, "").parts[-1].facts["Drawn with"] == "pymc 6.0.0"
    )


def test_notebook_display_escapes_text(awkward):
    for shown, words in ((awkward, "Convergence: passed"), (awkward.model, "InverseGamma")):
        fragment = shown._repr_html_()
        assert words in fragment
        assert "&lt;script&gt;" in fragment
        assert not re.search("<(script|b|body|img)[ >]", fragment)


def test_every_result_has_notebook_display():
    reports._get_template_environment()
    kinds = set(build_page.registry) - {object, reports.TimeSeriesReport}
    assert po.Fit in kinds
    assert [kind for kind in kinds if not issubclass(kind, Displayable)] == []
