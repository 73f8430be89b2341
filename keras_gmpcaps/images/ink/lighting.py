"""Illumination correction: how much darker than the paper each pixel is, under any light.

The paper's tone is estimated on a coarse grid `(b, cells, cells)` and divided out. A bold stroke
looks like a shadow on that grid, so it is looked for first, as a *figure* on the paper's *ground*.
"""

import numpy as np

from keras_gmpcaps.images.ink.arrays import (
    Extent,
    Tensor,
    Tents,
    downsample,
    is_numpy,
    masked,
    ops,
    tent_weights,
    total,
    upsample,
)

_CELLS, _WIDEST_STROKE = 64, 7  # cells along a side, and how many of them a pen's stroke covers
_DEEPEST_SHADOW = 0.3  # of the brightest paper
_BOLD_CONTRAST, _GRAIN, _LOST = 48, 10, 40  # in grey levels
_NO_SKEW = 0.01  # on a page without strokes, rounding must not decide that the paper is dark
_FEW_CELLS = 16  # which specks may mark
_MORE_THAN_JOINTS = 0.05  # of a figure; thin strokes are wide only where they meet
# A tightly cropped letter spans this share of both sides, with strokes this many cells wide.
_TIGHT, _THINNEST = 0.8, 4.5
_SOLID = 0.4  # width over the root of the area, from which a shape is a sheet and has no strokes
_MARGIN = 0.93  # of the rim; a tone that covers more of it is the paper
_LEAST_PAPER = 0.35  # of the page, around a light letter without a margin
_RIM = np.pad(np.zeros((_CELLS - 2,) * 2, "float32"), 1, constant_values=1 / (4 * _CELLS - 4))
_WITHIN = np.abs(np.subtract.outer(range(_CELLS), range(_CELLS))) <= _WIDEST_STROKE // 2


def measure_darkness(grey: Tensor, page: Extent) -> tuple[Tensor, Tensor]:
    """Return each pixel's contrast with the paper, as if evenly lit, and a mask of bold strokes.

    Light ink on dark paper is inverted first, so ink is always positive.
    """
    weights = tent_weights(page, _CELLS)
    figure, dark_figure, bold = _bold_figure(grey, weights, page.area)
    dark_strokes = _has_dark_strokes(grey, page)
    reverse = bold & ops.logical_xor(dark_figure, dark_strokes)
    grey = ops.where(ops.logical_xor(dark_strokes, reverse), grey, 255 - grey)
    grid = downsample(grey, weights)
    paper, lit = _illumination(grid)
    mend = reverse | (bold & _is_taken_for_shadow(figure, lit - grid / paper))
    paper = ops.where(mend, _fill_illumination(figure, paper), paper)
    grey = grey / ops.maximum(upsample(paper, weights), _DEEPEST_SHADOW)
    core = _erode(figure)
    thick = masked(_window_sum(core), bold & (total(core) > _MORE_THAN_JOINTS * total(figure)))
    return masked(ops.relu(lit - grey), page.inside), upsample(thick, weights) > 0


def find_cropped_letter(grey: Tensor, page: Extent) -> Tensor | None:
    """Return how far each pixel of a tightly cropped, bold letter is from mid-grey towards ink.

    Such a page has two flat tones and too little margin for `measure_darkness` to find the paper.
    Any other page gets zeros, or None in NumPy if no page holds such a letter.
    """
    weights = tent_weights(page, _CELLS)
    grid = downsample(grey, weights)
    low, high = (f(grid, axis=(1, 2), keepdims=True) for f in (ops.min, ops.max))
    dark = ops.cast(grid < (low + high) / 2, grid.dtype)
    # Ink is taken to be dark, unless a margin says otherwise, or a light shape cuts the dark into
    # pieces. The paper behind thin writing looks like such a shape, but leaves less of the dark.
    rim = total(dark * ops.cast(_RIM, grid.dtype))
    is_cut = (_euler(dark) > _euler(1 - dark)) & (total(dark) > _LEAST_PAPER * _CELLS**2)
    is_dark = (rim < 1 - _MARGIN) | ((rim < _MARGIN) & ops.logical_not(is_cut))
    found = _is_letter(ops.where(is_dark, dark, 1 - dark)) & (2 * low < high)  # shadows are paler
    found = found & (high - low > _BOLD_CONTRAST)
    if is_numpy() and not found.any():
        return None
    flat = _erode(dark) + _erode(1 - dark)
    marked = _marked_cells(grey, grid, weights, flat) * flat
    plain = total(marked[:, 2:-2, 2:-2]) < _FEW_CELLS  # the crop leaves slivers along the rim
    found = found & (plain | (page.area < _CELLS**2))
    return masked(((low + high) / 2 - grey) * ops.where(is_dark, 1.0, -1.0), found & page.inside)


def _is_letter(figure: Tensor) -> Tensor:
    """Whether it fills the page, and is made of bold strokes."""
    rows, columns = (total(ops.max(figure, axis=axis, keepdims=True)) for axis in (2, 1))
    x = ops.pad(figure, ((0, 0), (1, 1), (1, 1)))
    outline = total(ops.abs(x[:, 1:] - x[:, :-1])) + total(ops.abs(x[:, :, 1:] - x[:, :, :-1]))
    width = 2 * total(figure) / (outline + 1e-12)
    has_strokes = (width > _THINNEST) & (width < _SOLID * ops.sqrt(total(figure)))
    return has_strokes & (ops.minimum(rows, columns) > _TIGHT * _CELLS)


def _euler(figure: Tensor) -> Tensor:
    """Return the Euler number: how many pieces it has, less their holes."""
    down, across = figure[:, 1:] * figure[:, :-1], figure[:, :, 1:] * figure[:, :, :-1]
    return total(figure) - total(down) - total(across) + total(down[:, :, 1:] * down[:, :, :-1])


def _marked_cells(grey: Tensor, grid: Tensor, weights: Tents, flat: Tensor) -> Tensor:
    """Mark the cells that hold fine writing: they vary much more than those of `flat` do."""
    variance = downsample(grey * grey, weights) - grid * grid
    return ops.cast(variance > _GRAIN**2 + 3 * _mean(variance, flat), grid.dtype)


def _has_dark_strokes(grey: Tensor, page: Extent) -> Tensor:
    """Whether the ink is darker than the paper, by the skew of the page's fine detail.

    Strokes differ from their surroundings in one direction, and a shadow's edge in both.
    """
    weights = tent_weights(page, 16)
    detail = masked(grey - upsample(downsample(grey, weights), weights), page.inside)
    cubes = detail * detail * detail
    return total(cubes) <= _NO_SKEW * total(ops.abs(cubes))


def _illumination(grid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the light on each cell, relative to the brightest paper, and that paper's tone."""
    # A closing fills in strokes, and keeps a shadow's outline. That then grows by two cells.
    paper = -_max_filter(-_max_filter(grid[..., None], _WIDEST_STROKE), _WIDEST_STROKE + 4)[..., 0]
    lit = ops.max(paper, axis=(1, 2), keepdims=True) + 1e-3
    return ops.maximum(paper / lit, _DEEPEST_SHADOW), lit


def _bold_figure(grey: Tensor, weights: Tents, area: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the cells whose tone avoids the rim, whether they are dark, and whether they are ink.

    A bold stroke has two edges like a shadow's. But a shadow comes in from the rim, and a sheet on
    a table, a spot of light or a shadow in the middle has finer writing on it or beside it.
    """
    grid = downsample(grey, weights)
    low, high = (f(grid, axis=(1, 2), keepdims=True) for f in (ops.min, ops.max))
    dark = ops.cast(grid < (low + high) / 2, grid.dtype)
    rim = ops.cast(_RIM, grid.dtype)
    is_dark = total(dark * rim) < total(dark) / _CELLS**2
    figure = ops.where(is_dark, dark, 1 - dark)
    share = total(figure) / _CELLS**2
    enclosed = (total(figure * rim) < share / 2) & (share < ops.where(is_dark, 0.8, 0.5))

    core, ground = _erode(figure), _erode(1 - figure)
    marked = _marked_cells(grey, grid, weights, core + ground)
    black = is_dark & (low < _DEEPEST_SHADOW * high) & (high > 128)  # no shadow is so deep
    plain = total(marked * ops.where(black, core, core + ground)) < _FEW_CELLS
    plain = plain | (area < _CELLS**2)  # no room for finer writing, and blurred edges reach far
    contrast = ops.abs(_mean(grid, figure) - _mean(grid, 1 - figure))
    sharp = contrast > ops.maximum(0.6 * (high - low), _BOLD_CONTRAST)
    return figure, is_dark, enclosed & plain & sharp


def _is_taken_for_shadow(figure: Tensor, darkness: Tensor) -> Tensor:
    """Whether evening out the light would leave holes in the figure."""
    deepest = ops.max(darkness * figure, axis=(1, 2), keepdims=True)
    lost = ops.cast(darkness < ops.maximum(0.45 * deepest, _LOST), figure.dtype)
    return total(lost * _erode(figure)) > 0


def _fill_illumination(figure: Tensor, paper: Tensor) -> Tensor:
    """Replace the light on and around the figure by that of the rest of the page."""
    covered = _window_sum(figure) > 0.5
    brightest = ops.max(paper, axis=(1, 2), keepdims=True)
    rest = ops.cast(ops.logical_not(covered), paper.dtype)
    usual = (total(paper * rest) + brightest) / (total(rest) + 1)  # there may be no rest
    return ops.where(covered, ops.maximum(paper, usual), paper)


def _erode(figure: Tensor) -> Tensor:
    """Keep the cells where `figure` is wider than a pen's stroke."""
    return ops.cast(_window_sum(1 - figure) < 0.5, figure.dtype)


def _window_sum(grid: Tensor) -> Tensor:
    """Sum over a square as wide as the widest stroke."""
    within = ops.cast(_WITHIN[None].astype("float32"), grid.dtype)
    return ops.matmul(ops.matmul(within, grid), within)


def _max_filter(grid: Tensor, side: int) -> Tensor:
    return ops.max_pool(ops.max_pool(grid, (side, 1), 1, "same"), (1, side), 1, "same")


def _mean(grid: Tensor, weights: Tensor) -> Tensor:
    return total(grid * weights) / (total(weights) + 1e-12)
