"""Find the one signature on a page, or say why that cannot be done surely.

A page is cut into *marks*, its connected pieces of ink. Marks that stand exactly on a straight
baseline are print. A page without print is a cropped scan, and stays as it is. On a form, print
and ruled lines are erased, and the handwriting that is left must lie together.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from scipy import ndimage, sparse, spatial

from keras_gmpcaps.images.ink.arrays import page_extent
from keras_gmpcaps.images.ink.lighting import measure_darkness
from keras_gmpcaps.utils.errors import UserError

_CURE = "Crop it to the signature, or give --region LEFT,TOP,RIGHT,BOTTOM, in shares of the page."
_FAINTEST, _BORDER = 24, 100  # grey levels from the paper
_SHADED, _SOLID = 0.02, 0.1  # in a photograph, shares of the paper and of the ink
_LETTERS, _SHORT_WORD, _DOTS = 6, 4, 14  # the fewest in a printed row
_LOWEST_LETTER, _SPECK, _LEAST_STROKE = 8, 5, 150  # pixels: a height, and two areas
_SHORTEST_LINE, _SLENDER = 0.18, 80  # of the page's width, and times the line's own
_TALLER = 1.6  # times the print's height, which some mark of a signature exceeds
# The gaps down and across, in heights of the writing, at which another piece of writing begins.
_APART, _APART_ON_FORMS = (1.0, 4.0), (0.4, 2.0)
_MINOR = 0.15  # of the signature's ink: less than this, apart from it, is a stray mark
_MOST_MARKS = 120
_FILLED = 0.2  # of a cropped scan with a caption, by the signature's bounding box


class _Marks(NamedTuple):
    labels: np.ndarray  # of each pixel: 0 on paper, and n + 1 on mark n
    starts: np.ndarray  # (n, 2): top and left
    ends: np.ndarray  # (n, 2): bottom and right, exclusive
    areas: np.ndarray

    @classmethod
    def of(cls, ink: np.ndarray) -> Self:
        labels, _ = ndimage.label(ink, np.ones((3, 3)))
        boxes = [(y.start, x.start, y.stop, x.stop) for y, x in ndimage.find_objects(labels)]
        corners = np.array(boxes, int).reshape(-1, 2, 2)
        return cls(labels, corners[:, 0], corners[:, 1], np.bincount(labels[ink])[1:])

    def mask(self, chosen: np.ndarray) -> np.ndarray:
        return np.append(False, chosen)[self.labels]

    def bounds(self, chosen: np.ndarray) -> tuple[slice, ...]:
        return tuple(map(slice, self.starts[chosen].min(axis=0), self.ends[chosen].max(axis=0)))


def find_signature(
    page: Image.Image, region: Sequence[int] | None, check_scans: bool
) -> tuple[Image.Image, tuple[int, int]]:
    """Return a grey page's signature without any print, or the page itself if it has none.

    The `(left, top)` of that picture on the page comes with it.

    Args:
        page: A form, or a cropped scan.
        region: The signature's `(left, top, right, bottom)` in pixels. All writing in it counts.
            It does not apply to a page that is cropped to a signature already.
        check_scans: Refuse a page without print too, unless it holds one piece of writing.

    Raises:
        UserError: With a message that continues the page's name.
    """
    grey = np.asarray(page, "float32")[None]
    darkness = measure_darkness(grey, page_extent(grey))[0][0].clip(0, 255).astype("uint8")
    _erase_borders(darkness)
    ink = _find_ink(darkness)
    level = _erase_lines(darkness, ink, _SHORTEST_LINE * page.width)
    upright = _erase_lines(darkness.T, ink.T, 0, between=level.T)
    marks = _Marks.of(_find_ink(darkness) if level.any() else ink)
    printed, size = _find_print(marks, level, 2)
    if size:  # on a form, look also for short captions, and those that a signature breaks up
        printed |= _find_print(marks, level, 2, 1.3 * size, _SHORT_WORD)[0]
        printed |= _find_print(marks, level, 8, 1.3 * size)[0]
    is_form = bool(size or upright.any())
    if not (is_form or check_scans):
        return page, (0, 0)

    darkness[ndimage.maximum_filter(marks.mask(printed), 5)] = 0
    written, taller = marks.mask(~printed), _TALLER * size
    if region and _is_cropped(_Marks.of(written), taller):
        region = None
    left, top, right, bottom = region or (0, 0, *page.size)
    darkness, written = darkness[top:bottom, left:right], written[top:bottom, left:right]
    marks, is_scan = _Marks.of(written), not (is_form or region)
    if _is_photograph(darkness, written, marks):
        raise UserError(f"is not writing on plain paper. {_CURE}")
    chosen, count = _find_writing(marks, taller, _APART_ON_FORMS if is_form else _APART)
    if count > 1 and not region:
        raise UserError(f"has more on it than one signature{' and print' * is_form}. {_CURE}")
    if is_scan:
        return page, (0, 0)
    if marks.areas[chosen].sum() < _LEAST_STROKE:  # nothing, or a sliver of a line
        raise UserError(f"is not signed{' in that region' if region else ''}.")
    down, across = marks.bounds(chosen)
    margin = (signature := darkness[down, across]).shape[1] // 6
    corner = left + across.start - margin, top + down.start - margin
    return Image.fromarray(255 - np.pad(signature, margin)), corner


def _erase_borders(darkness: np.ndarray) -> None:
    """Erase, in place, the dark bars that a scanner leaves along the page's edges."""
    for rows in darkness, darkness[::-1], darkness.T, darkness.T[::-1]:
        is_dark = (rows > _BORDER).mean(axis=1) > 0.5
        if depth := int(is_dark.argmin()):
            rows[: depth + 2] = 0  # with its blurred edge


def _find_ink(darkness: np.ndarray) -> np.ndarray:
    """Cut each stroke at half of its own darkness, so that a pale pen counts beside black print."""
    paper, grain = np.percentile(darkness[::3, ::3], [30, 55])
    floor = paper + max(_FAINTEST, 6 * (grain - paper))
    return (darkness > floor) & (darkness > ndimage.maximum_filter(darkness, 5) // 2)


def _is_cropped(marks: _Marks, taller: float) -> bool:
    """Whether a page holds one signature, which spans much of it if there is print as well."""
    chosen, count = _find_writing(marks, taller, _APART_ON_FORMS if taller else _APART)
    if count != 1 or not taller:
        return count == 1
    return marks.labels[marks.bounds(chosen)].size > _FILLED * marks.labels.size


def _is_photograph(darkness: np.ndarray, ink: np.ndarray, marks: _Marks) -> bool:
    """Whether the paper among the marks is shaded, or they are blots. A table around is ignored."""
    inner = marks.areas * ((marks.starts > 0) & (marks.ends < ink.shape)).all(axis=1)
    if inner.max(initial=0) > _LEAST_STROKE:
        among = marks.bounds(inner > inner.max() / 20)
        darkness, ink = darkness[among], ink[among]
    smooth = ndimage.uniform_filter(darkness, 5, "float32")
    paper = ~ndimage.maximum_filter(ink, 7)
    shade = np.median(darkness) + 6 + np.median(abs(darkness - smooth))  # the last is the grain
    if np.sum(smooth[paper] > shade) > _SHADED * paper.sum():
        return True
    spread = np.hypot(*np.std(np.nonzero(ink), axis=1)) if ink.any() else 0
    return ndimage.minimum_filter(ink, int(spread / 8) + 5).sum() > _SOLID * ink.sum()


def _erase_lines(
    darkness: np.ndarray, ink: np.ndarray, shortest: float, between: np.ndarray | None = None
) -> np.ndarray:
    """Erase the level lines that are too straight for a hand, in place, and return their mask.

    With `between`, they are those that join two such lines, as the sides of a box do.
    """
    found = np.zeros_like(ink)
    if between is not None and not between.any():
        return found
    labels, _ = ndimage.label(ndimage.grey_opening(ndimage.maximum_filter(ink, (3, 1)), (1, 61)))
    for number, (tight, columns) in enumerate(ndimage.find_objects(labels), 1):
        if (length := columns.stop - columns.start) < shortest:
            continue
        rows = slice(max(tight.start - 4, 0), tight.stop + 4)
        own, band = labels[rows, columns] == number, darkness[rows, columns]
        x, y, widths = np.arange(length), np.arange(len(own)), own.sum(axis=0)
        middles, width = y @ own / widths, int(np.median(widths)) - 2
        usual = widths <= width + 3  # elsewhere a pen runs along it
        line = np.polyval(np.polyfit(x[usual], middles[usual], 1), x)
        ends = (np.s_[rows, max(end - 6, 0) : end + 6] for end in (columns.start, columns.stop))
        fits = length > _SLENDER * width if between is None else all(between[e].any() for e in ends)
        if not fits or np.mean(abs(middles - line)[usual] < 0.7) < 0.9:
            continue
        if length < 2 * shortest and _is_headline(ink[:, columns], rows.start + line, width):
            continue
        offsets = abs(y[:, None] - line) - width / 2
        # Beside the line, its blur is subtracted. On it, what has ink on both sides is kept.
        blur = ndimage.median_filter(band, (1, 61), mode="nearest") * (offsets < 2.5)
        pen = np.where(offsets < 0.5, 255, (band - np.minimum(blur, band)) / (1 - blur / 300))
        band[:] = np.where(offsets < 0.5, ndimage.grey_opening(pen, (width + 4, 1)), pen)
        found[rows, columns] |= offsets < 2.5
    return found


def _is_headline(ink: np.ndarray, line: np.ndarray, width: int) -> bool:
    """Whether writing hangs from a line, as Hindi's does, and does not stand on it."""
    pieces, depths = ndimage.label(ink, np.ones((3, 3)))[0], np.arange(len(ink))[:, None] - line
    joined = ink & np.isin(pieces, pieces[abs(depths) < 1])
    inner = np.s_[:, len(line) // 10 : -len(line) // 10]  # without the sides of a box
    above, below = (np.sum((joined & (side * depths > width + 2))[inner]) for side in (-1, 1))
    return below > max(above, len(line) * width)


def _find_print(
    marks: _Marks, lines: np.ndarray, gap: int, tallest: float = np.inf, fewest: int = _LETTERS
) -> tuple[np.ndarray, float]:
    """Return which marks are printed letters or dots, and the letters' usual height, or else 0."""
    (top, left), (bottom, right) = marks.starts.T, marks.ends.T
    heights, printed, sizes = bottom - top, np.zeros(len(top), bool), []
    # What ends at a ruled line, or at the page's edge, is level whoever wrote it.
    is_cut = (bottom > len(lines) - 2) | lines[np.minimum(bottom, len(lines) - 1), left]
    whole = np.flatnonzero((marks.areas > 2) & (heights < tallest) & ~is_cut)
    if len(whole) < _LETTERS:
        return printed, 0
    # Link each mark to the next ones on its baseline. Letters with descenders are passed over.
    tree = spatial.KDTree(np.c_[left, 8 * bottom][whole])
    a, b = whole.repeat(3), whole[tree.query(np.c_[right, 8 * bottom][whole], 3)[1].ravel()]
    low, high = np.sort([heights[a], heights[b]], axis=0)
    linked = (abs(left[b] - right[a]) < np.maximum(gap * high, 12)) & (high < 1.7 * low + 1)
    linked &= abs(bottom[a] - bottom[b]) <= 1 + low / 15
    links = sparse.coo_array((linked[linked], (a[linked], b[linked])), (len(top), len(top)))
    rows = sparse.csgraph.connected_components(links)[1]
    for row in (rows == n for n in np.flatnonzero(np.bincount(rows) >= fewest)):
        base, size = np.polyval(np.polyfit(left[row], bottom[row], 1), left), heights[row].max()
        exact = heights[row & (abs(base - bottom) < 0.6 + size / 60)]
        twins = np.sum((abs(exact[:, None] - exact) <= 1).sum(axis=1) > 1)  # type has few heights
        if twins >= max(fewest if size >= _LOWEST_LETTER else _DOTS, 0.7 * row.sum()):
            beside = (left > left[row].min() - 5 * size) & (right < right[row].max() + 5 * size)
            printed |= row | beside & (top > base - 1.6 * size) & (bottom < base + 0.6 * size)
            sizes += [size] if size >= _LOWEST_LETTER else []
    return printed, float(np.median(sizes or [0]))


def _find_writing(marks: _Marks, taller: float, apart: Sequence[float]) -> tuple[np.ndarray, int]:
    """Return the marks of each piece of writing that is `taller`, and how many pieces those are."""
    own = np.flatnonzero(marks.areas > max(_SPECK, marks.areas.max(initial=0) / 200))
    starts, ends, areas = marks.starts[own], marks.ends[own], marks.areas[own]
    heights = (ends - starts)[:, 0]
    if not (tall := heights > taller).any():
        return own[:0], 0
    if len(own) > _MOST_MARKS:
        return own, len(own)
    gaps = (starts[:, None] - ends) / np.average(heights[tall], weights=areas[tall])
    near = (np.maximum(gaps, gaps.swapaxes(0, 1)) < apart).all(axis=2)
    pieces = sparse.csgraph.connected_components(near)[1]
    ink = np.bincount(pieces, areas) * (np.bincount(pieces, tall) > 0)
    major = ink > _MINOR * ink.max()
    return own[major[pieces]], int(major.sum())
