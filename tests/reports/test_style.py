"""The shortcuts in laying out and drawing a figure lose nothing."""

from io import BytesIO

import numpy as np
import pytest
from matplotlib.image import imread

import posterity as po
from posterity.reports.style import finalize_figure, render_png
from tests.diagnostics.synthetic_chains import as_table

VALUES = np.random.default_rng(0).normal(size=(2, 2, 50))


def test_render_png_matches_savefig():
    figure, saved = po.plots.running_mean(as_table(VALUES)), BytesIO()
    po.plots.running_mean(as_table(VALUES)).savefig(saved, dpi=60)
    canvas, dpi = figure.canvas, figure.dpi
    assert np.array_equal(
        imread(BytesIO(render_png(figure, 60))), imread(BytesIO(saved.getvalue()))
    )
    assert (figure.canvas, figure.dpi) == (canvas, dpi)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_titles_avoid_axis_offset_and_clipping(scale):
    figure = finalize_figure(po.plots.running_mean(as_table(scale * VALUES, ["first", "second"])))
    figure.draw_without_rendering()
    (title,) = figure.findobj(lambda artist: getattr(artist, "get_text", str)() == "first")
    factor = figure.axes[0].yaxis.get_offset_text()
    assert bool(factor.get_text()) == (scale != 1)
    assert scale == 1 or not title.get_window_extent().overlaps(factor.get_window_extent())
    assert all(figure.bbox_inches.contains(*corner) for corner in figure.get_tightbbox().corners())
