"""Ink told from paper, under any light. Grids are `(b, cells, cells)`."""

import numpy as np

from keras_gmpcaps.images.ink.arrays import Tensor, ops
from keras_gmpcaps.images.ink.grids import Extent, Tents, cells, expanded, masked, tents, total

_CELLS, _WIDEST_STROKE = 64, 7  # cells along a side, and how many of them a pen's stroke covers
_DEEPEST_SHADOW = 0.3  # of the brightest paper
_BOLD_CONTRAST, _GRAIN, _LOST = 48, 10, 40  # in grey levels
_FEW_CELLS = 16  # which specks may mark
_MORE_THAN_JOINTS = 0.05  # of a figure; thin strokes are wide only where they meet
_RIM = np.pad(np.zeros((_CELLS - 2,) * 2, "float32"), 1, constant_values=1 / (4 * _CELLS - 4))
_WITHIN = np.abs(np.subtract.outer(range(_CELLS), range(_CELLS))) <= _WIDEST_STROKE // 2


def darkness(grey: Tensor, page: Extent) -> tuple[Tensor, Tensor]:
    """How far each pixel is from the paper around it, towards the ink, as if evenly lit.

    Also a mask that is true on and beside bold strokes.
    """
    weights = tents(page, _CELLS)
    figure, dark_figure, bold = _bold_figure(grey, weights, page.area)
    dark_strokes = _has_dark_strokes(grey, page)
    reverse = bold & ops.logical_xor(dark_figure, dark_strokes)
    grey = ops.where(ops.logical_xor(dark_strokes, reverse), grey, 255 - grey)
    grid = cells(grey, weights)
    paper, lit = _paper(grid)
    mend = reverse | (bold & _is_taken_for_shadow(figure, lit - grid / paper))
    paper = ops.where(mend, _lit_beneath(figure, paper), paper)
    grey = grey / ops.maximum(expanded(paper, weights), _DEEPEST_SHADOW)
    core = _core(figure)
    thick = masked(_around(core), bold & (total(core) > _MORE_THAN_JOINTS * total(figure)))
    return masked(ops.relu(lit - grey), page.inside), expanded(thick, weights) > 0


def _has_dark_strokes(grey: Tensor, page: Extent) -> Tensor:
    """Strokes stand out to one side of their surroundings, and a shadow's edge to both."""
    weights = tents(page, 16)
    detail = masked(grey - expanded(cells(grey, weights), weights), page.inside)
    return total(detail * detail * detail) <= 0


def _paper(grid: Tensor) -> tuple[Tensor, Tensor]:
    """The light on each cell as a share of the brightest paper's, and that paper's tone."""
    # A closing fills in strokes, and keeps a shadow's outline. That then grows by two cells.
    paper = -_largest(-_largest(grid[..., None], _WIDEST_STROKE), _WIDEST_STROKE + 4)[..., 0]
    lit = ops.max(paper, axis=(1, 2), keepdims=True) + 1e-3
    return ops.maximum(paper / lit, _DEEPEST_SHADOW), lit


def _bold_figure(grey: Tensor, weights: Tents, area: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The cells whose tone keeps away from the rim, whether that is dark, and whether it is ink.

    A bold stroke has two edges like a shadow's. But a shadow comes in from the rim, and a sheet on
    a table, a spot of light or a shadow in the middle has finer writing on it or beside it.
    """
    grid = cells(grey, weights)
    low, high = (f(grid, axis=(1, 2), keepdims=True) for f in (ops.min, ops.max))
    dark = ops.cast(grid < (low + high) / 2, grid.dtype)
    rim = ops.cast(_RIM, grid.dtype)
    is_dark = total(dark * rim) < total(dark) / _CELLS**2
    figure = ops.where(is_dark, dark, 1 - dark)
    share = total(figure) / _CELLS**2
    enclosed = (total(figure * rim) < share / 2) & (share < ops.where(is_dark, 0.8, 0.5))

    core, ground = _core(figure), _core(1 - figure)
    variance = cells(grey * grey, weights) - grid * grid
    marked = ops.cast(variance > _GRAIN**2 + 3 * _mean(variance, core + ground), grid.dtype)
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
    return total(lost * _core(figure)) > 0


def _lit_beneath(figure: Tensor, paper: Tensor) -> Tensor:
    """`paper`, with the light of the rest of the page on and around the figure."""
    covered = _around(figure) > 0.5
    brightest = ops.max(paper, axis=(1, 2), keepdims=True)
    rest = ops.cast(ops.logical_not(covered), paper.dtype)
    usual = (total(paper * rest) + brightest) / (total(rest) + 1)  # there may be no rest
    return ops.where(covered, ops.maximum(paper, usual), paper)


def _core(figure: Tensor) -> Tensor:
    """One where it is wider than a pen's stroke."""
    return ops.cast(_around(1 - figure) < 0.5, figure.dtype)


def _around(grid: Tensor) -> Tensor:
    """The sum over a square as wide as the widest stroke."""
    within = ops.cast(_WITHIN[None].astype("float32"), grid.dtype)
    return ops.matmul(ops.matmul(within, grid), within)


def _largest(grid: Tensor, side: int) -> Tensor:
    return ops.max_pool(ops.max_pool(grid, (side, 1), 1, "same"), (1, side), 1, "same")


def _mean(grid: Tensor, weights: Tensor) -> Tensor:
    return total(grid * weights) / (total(weights) + 1e-12)
