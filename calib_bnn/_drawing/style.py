"""The look that all plots share, and the handling of users' text."""

from typing import Any, TypeAlias

# matplotlib is optional, so its types cannot be named.
Axes: TypeAlias = Any

# Okabe and Ito's palette, less its yellow. Lines also differ in dash and marker, for print.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1.2, 1.2)), (0, (1.2, 1.2)))
MARKERS = "os^Dv"
_GREY = "0.45"
# More names than this would cover the plot.
_MOST_NAMES = 20

# Artists carry these marks, so that a later plot on the same axes can find them.
_SERIES, _GUIDE = "_calib_bnn_series", "_calib_bnn_guide"


def get_axes(ax: Axes, size: tuple[float, float]) -> Axes:
    """``ax``, or the axes of a new pyplot figure. pyplot is imported only for the latter."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def draw_series(
    ax: Axes, x: Any, y: Any, name: str | None, style: dict[str, Any], *, markers: bool = False
) -> Any:
    """A line in the next style that these axes have not used."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    index = sum(hasattr(line, _SERIES) for line in ax.lines)
    defaults = {
        "color": COLORS[index % len(COLORS)],
        "linestyle": "-" if markers else _DASHES[index % len(_DASHES)],
        "linewidth": 1.6,
        "marker": MARKERS[index % len(MARKERS)] if markers else "",
        "markersize": 4.5,
        "zorder": 3,
    }
    style = defaults | normalize_kwargs(style, Line2D)
    name = style.pop("label", name)
    (line,) = ax.plot(x, y, label=name, **style)
    setattr(line, _SERIES, name)
    return line


def draw_guide(ax: Axes, name: str, x: Any = (), y: Any = (), **style: Any) -> Any:
    """A grey line for reference, once for these axes. With no points it only explains a style."""
    line = next((line for line in ax.lines if getattr(line, _GUIDE, None) == name), None)
    if line is None:
        (line,) = ax.plot(x, y, label=name, **{"color": _GREY, "linewidth": 1.0} | style)
        setattr(line, _GUIDE, name)
    return line


def draw_band(ax: Axes, x: Any, low: Any, high: Any, color: Any, name: str) -> Any:
    band = ax.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0, zorder=1)
    draw_guide(ax, name, linewidth=7, alpha=0.3, solid_capstyle="butt")
    return band


def draw_histogram(ax: Axes, counts: Any, edges: Any, color: Any) -> list[Any]:
    return [
        ax.stairs(counts, edges, fill=True, color=color, alpha=0.15, linewidth=0),
        ax.stairs(counts, edges, color=color, linewidth=1.0),
    ]


def plain(text: Any) -> None:
    """Show a Text artist as typed: dollar signs and backslashes are no markup."""
    text.set(parse_math=False, usetex=False)


def finish(
    ax: Axes, xlabel: str, ylabel: str, legend_from: float = 0.0, *, strip: bool = False
) -> None:
    """Label the axes, and put the legend in free space above the height ``legend_from``.

    With ``strip`` it goes along the top, where the caller keeps ``legend_share`` free.
    """
    plain(ax.set_xlabel(xlabel))
    plain(ax.set_ylabel(ylabel))
    ax.spines[["top", "right"]].set_visible(False)

    named = {line: getattr(line, _SERIES) for line in ax.lines if getattr(line, _SERIES, None)}
    others = zip(*ax.get_legend_handles_labels(), strict=True)
    named = named if len(named) <= _MOST_NAMES else {}
    named |= {handle: label for handle, label in others if not hasattr(handle, _SERIES)}
    if not named:
        return
    if not strip:
        box, n_columns = (0, legend_from, 1, 1 - legend_from), 1 + (len(named) > 8)
        _legend(ax, named, loc="best", bbox_to_anchor=box, framealpha=0.8, ncols=n_columns)
        return
    tight = {"borderaxespad": 0, "columnspacing": 1, "handlelength": 1.5, "frameon": False}
    for n_columns in 2, 1:
        legend = _legend(ax, named, loc="upper left", ncols=n_columns, **tight)
        if legend.get_window_extent().width <= ax.bbox.width:
            break
    legend.set_in_layout(False)


def _legend(ax: Axes, named: dict[Any, str], **options: Any) -> Any:
    # Names go in afterwards, because matplotlib drops those that start with an underscore.
    legend = ax.legend(
        list(named), ["-"] * len(named), fontsize="small", edgecolor="none", **options
    )
    for text, name in zip(legend.get_texts(), named.values(), strict=True):
        text.set_text(name)
        plain(text)
    legend.set_zorder(2.5)  # Beneath the curves.
    return legend


def legend_share(ax: Axes) -> float:
    """Of the axes' height, with some to spare, as a layout engine may yet shrink them."""
    return min(1.15 * ax.get_legend().get_window_extent().height / ax.bbox.height + 0.01, 0.5)
