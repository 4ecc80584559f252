"""Figures as inline SVG. Text stays text: matplotlib escapes it and reads no formulas in it."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.formatter.useoffset": False,  # or 99.99 is drawn as 0.01 and a footnote
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_BLUE, _ORANGE = "#2b6cb0", "#dd6b20"
_LONGEST = 30


def _chart(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def render(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        with (
            matplotlib.rc_context(_STYLE),
            warnings.catch_warnings(action="ignore"),
        ):  # the browser has the glyphs
            figure, text = Figure((6.4, 3.4), layout="constrained"), io.StringIO()
            draw(figure.subplots(), *arguments, **options)
            figure.savefig(
                text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        return Markup(text.getvalue()[text.getvalue().index("<svg") :])

    return render


def _short(names: Sequence[Any]) -> list[str]:
    return [
        text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…" for text in map(str, names)
    ]


def _resize(axes: Any, width: float, height: float) -> None:
    axes.figure.set_size_inches(width, height)


def _plain_log(axis: Any) -> None:
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _count_in_whole_numbers(axes: Axes, values: Any) -> None:
    if np.asarray(values).dtype.kind == "i":
        axes.locator_params("x", integer=True)


@_chart
def lines(
    axes: Axes,
    series: Mapping[str, tuple[Any, Any]],
    x: str,
    y: str,
    *,
    log: str = "",
    marked: bool = False,
) -> None:
    drawn = [
        axes.plot(*points, marker="o" if marked or len(points[0]) == 1 else "", markersize=4)[0]
        for points in series.values()
    ]
    axes.set(xlabel=x, ylabel=y, **({f"{log}scale": "log"} if log else {}))
    _count_in_whole_numbers(axes, next(iter(series.values()))[0])
    if log:
        _plain_log(getattr(axes, f"{log}axis"))
    if len(series) > 1:
        axes.legend(drawn, _short(list(series)), loc="center left", bbox_to_anchor=(1, 0.5))


@_chart
def shares(axes: Axes, series: Mapping[str, Sequence[float]]) -> None:
    epochs = np.arange(1, len(next(iter(series.values()))) + 1)
    bottoms = np.cumsum([np.zeros(len(epochs)), *series.values()], axis=0)
    drawn = [
        axes.bar(epochs, values, 1, bottom)
        for values, bottom in zip(series.values(), bottoms, strict=False)
    ]
    axes.set(xlabel="Epoch", ylabel="Share of rows", ylim=(0, 1), xlim=(0.5, len(epochs) + 0.5))
    axes.legend(drawn[::-1], _short(list(series))[::-1], loc="center left", bbox_to_anchor=(1, 0.5))


@_chart
def speed_against_accuracy(axes: Axes, rows: Sequence[Mapping[str, Any]]) -> None:
    markers = "osD^v<>PX*dp"
    drawn = [
        axes.errorbar(
            row["us_per_row"],
            100 * row["accuracy"],
            np.abs(100 * (np.array(row["interval"])[:, None] - row["accuracy"])),
            marker=markers[place % len(markers)],
            elinewidth=0.6,
            linestyle="",
        )[0]
        for place, row in enumerate(rows)
    ]
    axes.set(xlabel="Microseconds a row (left is faster)", ylabel="Accuracy, %", xscale="log")
    speeds = [row["us_per_row"] for row in rows]
    axes.set_xlim(
        10 ** np.floor(np.log10(min(speeds) / 1.1)), 10 ** np.ceil(np.log10(max(speeds) * 1.1))
    )
    _plain_log(axes.xaxis)
    axes.legend(
        drawn, _short([row["model"] for row in rows]), loc="center left", bbox_to_anchor=(1, 0.5)
    )


@_chart
def bars(axes: Axes, values: Mapping[str, float], x: str, greyed: Sequence[str] = ()) -> None:
    _resize(axes, 6.4, 0.8 + 0.17 * len(values))
    colours = ["#a0aec0" if name in greyed else _BLUE for name in values]
    axes.barh(range(len(values)), list(values.values()), color=colours)
    axes.set_yticks(range(len(values)), _short(list(values)))
    axes.set(xlabel=x, ylim=(len(values) - 0.4, -0.6))


@_chart
def heat_map(
    axes: Axes,
    shades: np.ndarray,
    cells: Sequence[Sequence[str]] | None,
    rows: Sequence[Any],
    columns: Sequence[Any],
    x: str,
    y: str,
) -> None:
    """`shades` run from 0 to 1, and `cells` are written over them."""
    is_small = len(columns) <= 8 and max(map(len, _short(columns)), default=0) <= 9
    height = 0.8 + max(0.24 * len(rows), 1.6) + (0 if is_small else 1)
    _resize(axes, max(6.4, 2 + 0.26 * len(columns)), height)
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.set_xticks(range(len(columns)), _short(columns), rotation=0 if is_small else 90)
    axes.set_yticks(range(len(rows)), _short(rows))
    axes.set(xlabel=x, ylabel=y)
    for row, texts in enumerate(cells or ()):
        for column, text in enumerate(texts):
            if text:
                colour = "white" if shades[row, column] > 0.55 else "black"
                style = {"ha": "center", "va": "center", "color": colour, "in_layout": False}
                axes.text(column, row, text, None, size=9 if is_small else 7, **style)


@_chart
def points(axes: Axes, xs: Any, ys: Any, x: str, y: str, joined: Sequence[int] = ()) -> None:
    """Points, with a line through those at the places `joined`."""
    axes.scatter(xs, ys, color=_BLUE, s=18)
    axes.plot(
        [xs[place] for place in joined], [ys[place] for place in joined], color=_ORANGE, marker="o"
    )
    axes.set(xlabel=x, ylabel=y)
    _count_in_whole_numbers(axes, xs)


@_chart
def contour(axes: Axes, xs: Any, ys: Any, values: Any, x: str, y: str, title: str) -> None:
    from scipy.interpolate import RBFInterpolator

    corners = np.stack([xs, ys], axis=1).astype(float)
    low, span = corners.min(axis=0), np.maximum(np.ptp(corners, axis=0), 1e-9)
    grid = np.stack(np.meshgrid(*[np.linspace(-0.03, 1.03, 40)] * 2), axis=-1)
    surface = RBFInterpolator((corners - low) / span, values, kernel="linear", smoothing=0.05)(
        grid.reshape(-1, 2)
    )
    filled = axes.contourf(
        *np.moveaxis(low + grid * span, -1, 0), surface.reshape(40, 40), cmap="Blues"
    )
    axes.scatter(xs, ys, color=_ORANGE, s=10)
    axes.figure.colorbar(filled, label=title)
    axes.set(xlabel=x, ylabel=y)
