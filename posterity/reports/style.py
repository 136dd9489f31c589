"""The shared plot style. Figures are made without pyplot, so no global state changes."""

import math
import os
import textwrap
from collections.abc import Callable, Sequence
from functools import wraps
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from posterity._utils.atomic_write import check_output
from posterity.diagnostics.chains import resolve_labels
from posterity.exceptions import PosterityError, escape_controls
from posterity.reports.image_files import FIGURE, SIGNATURE, add_signature

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#666666")
BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY = COLOURS
TEXT_COLOUR = "#22272e"
WIDTH = 8.4
MAX_PANELS = 60
_GAP = 5 / 72

# For scripts that matplotlib's own font lacks. It warns of any font that is named but absent.
_FALLBACK_FONTS = {
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Microsoft YaHei", "Yu Gothic"),
    *("Malgun Gothic", "Hiragino Sans", "PingFang SC", "Arial Unicode MS", "Nirmala UI"),
}

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b939c",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "date.converter": "concise",
    "font.family": ["DejaVu Sans", *sorted(_FALLBACK_FONTS.intersection(get_font_names()))],
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "text.color": TEXT_COLOUR,
    "xtick.color": "#8b939c",
    "ytick.color": "#8b939c",
    "xtick.labelcolor": TEXT_COLOUR,
    "ytick.labelcolor": TEXT_COLOUR,
    "text.usetex": False,
    "text.parse_math": True,
}


class Plot(Figure):
    """A Figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return render_png(self, dpi=100)

    def savefig(self, fname: Any, *, overwrite: bool = False, **options: Any) -> None:
        """As matplotlib's, but replace only an earlier figure unless `overwrite` is True."""
        if not isinstance(fname, str | os.PathLike):
            super().savefig(fname, **options)
            return
        path = Path(fname)
        if not (path.suffix or options.get("format")):
            path = Path(f"{str(path).rstrip('.')}.{self.canvas.get_default_filetype()}")
        if path.is_file():
            check_output(path, FIGURE, overwrite)
        image_format = (options.get("format") or path.suffix[1:]).lower()
        super().savefig(fname, **add_signature(image_format, options))
        if image_format == "pgf":
            with path.open("a") as stream:
                stream.write(f"%% {SIGNATURE}\n")


def render_png(figure: Figure, dpi: int) -> bytes:
    """Return `figure` as PNG bytes. It is drawn once, where `savefig` draws it twice."""
    buffer, own_dpi, own_canvas = BytesIO(), figure.dpi, figure.canvas
    try:
        figure.set_dpi(dpi)
        FigureCanvasAgg(figure).print_png(buffer, metadata={"Software": None})
    finally:
        figure.set_dpi(own_dpi)
        figure.set_canvas(own_canvas)
    return buffer.getvalue()


def apply_style[**P](plot: Callable[P, Figure]) -> Callable[P, Figure]:
    """Decorate a public plot function, so that it draws in the shared style."""

    @wraps(plot)
    def draw(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with mpl.rc_context(_STYLE):
            figure = plot(*args, **kwargs)
            for panel in figure.axes if isinstance(figure, Plot) else ():
                _skip_tick_measurement(panel)
        return figure

    return draw


def _skip_tick_measurement(panel: Axes) -> None:
    """To place a spine or a title, matplotlib works out and measures all the ticks again."""
    panel.spines[:].set_in_layout(False)
    # Beyond these sizes, the title must make way for a factor such as 1e6.
    has_no_factor = 1e-3 < max(map(abs, panel.get_ylim())) < 5e5
    if has_no_factor and panel.xaxis.get_ticks_position() == "bottom":
        panel.set_title(panel.get_title(), loc="center", y=1)


def finalize_figure(figure: Figure) -> Figure:
    """Fix the layout of a figure that will not change, without measuring its empty labels."""
    for panel in figure.axes:
        for axis in (panel.xaxis, panel.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0, 0)
    figure.set_layout_engine("constrained", w_pad=_GAP, h_pad=_GAP)
    return figure


def format_label(text: object, width: int = 60, lines: int = 3) -> str:
    """Escape `text` for matplotlib, and wrap it to at most `lines` lines of `width` characters."""
    rows = textwrap.wrap(escape_controls(str(text)), width) or [""]
    if len(rows) > lines:
        # Names that share a long start differ at the end.
        rest, half = " ".join(rows[lines - 1 :]), width // 2
        rows[lines - 1 :] = [f"{rest[: half - 1]}…{rest[-half:]}"]
    # A legend would hide a label that starts with an underscore.
    return "\n".join(rows).replace("$", r"\$").replace("_", "\u200b_", rows[0].startswith("_"))


def create_panels(
    titles: Sequence[object],
    *,
    columns: int | None = None,
    height: float = 1.9,
    ax: Axes | None = None,
    **options: Any,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a panel for each title, or use `ax` for a single title."""
    count = len(titles)
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4)
    if ax is not None:
        if not isinstance(ax, Axes):
            raise PosterityError(f"ax= takes one matplotlib Axes, not {type(ax).__name__}.")
        if count != 1:
            raise PosterityError(f"ax= holds one panel, and this plot has {count}. Choose one.")
        figure, axes = ax.get_figure(root=True), [ax]
        assert figure is not None
    else:
        rows = math.ceil(count / columns)
        figure = Plot(figsize=(WIDTH, 0.5 + height * rows), layout="constrained")
        grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
        for unused in grid[count:]:
            unused.remove()
        axes = grid[:count]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(format_label(title, 100 // columns - 6))
    return figure, axes


def add_legend(figure: Figure, source: Axes) -> None:
    """Add one legend above a `Plot`, or inside `source` on a user's figure."""
    handles, names = source.get_legend_handles_labels()
    # Things drawn alike under one name share an entry.
    entries = dict(zip(names, handles, strict=True))
    handles, labels = list(entries.values()), list(entries)
    if not isinstance(figure, Plot):
        source.legend(handles, labels)
    elif handles:
        columns = len(labels) if sum(len(label) + 7 for label in labels) < 115 else 4
        box = figure.legend(handles, labels, loc="outside upper right", ncols=columns)
        for line in box.get_lines():
            line.set(linewidth=max(line.get_linewidth(), 1.4))


def set_bottom_xlabels(axes: Sequence[Axes], text: str) -> None:
    """Label the x axis under the last panel of each column."""
    spec = axes[0].get_subplotspec()
    for panel in axes[-(spec.get_geometry()[1] if spec else 1) :] if text else ():
        panel.set_xlabel(text)


def hide_density_axis(panel: Axes) -> None:
    """Hide the y axis of a density plot."""
    panel.set_ylim(bottom=0)
    panel.set_yticks([])
    panel.spines["left"].set_visible(False)
    panel.locator_params(axis="x", nbins=4)


def select_labels(
    known: Sequence[str], requested: str | Sequence[str] | None, max_count: int = MAX_PANELS
) -> list[str]:
    """Return the `requested` labels, or by default all that are `known`."""
    labels = list(known) if requested is None else resolve_labels(known, requested)
    if not 0 < len(labels) <= max_count:
        raise PosterityError(
            f"This plot holds from 1 to {max_count} parameters, not {len(labels):,}. Name those to "
            "show, as in parameters=['x', 'sigma']."
        )
    return labels
