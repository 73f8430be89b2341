"""`gmpcaps preview`: what becomes of a file before the network sees it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from keras_gmpcaps.images import decoding, reading
from keras_gmpcaps.inference import Classifier, Model, queries
from keras_gmpcaps.reports.drawings import claim_picture
from keras_gmpcaps.utils.errors import UserError

MOST_PAGES, _SIDE = 50, 640


def draw(model: Model, files: Sequence[str], out: Path) -> list[str]:
    """Returns the errors of the files that the model would not take. The picture has them too."""
    from keras_gmpcaps.reports.plots import canvas, previews  # imports Matplotlib

    canvas.check_format(out)
    names = [name for file in files for name in queries.pages_of(file)]
    if not 1 <= len(names) <= MOST_PAGES:
        raise UserError(f"A preview shows 1 to {MOST_PAGES} pages. These are {len(names):,}.")
    claim_picture(out, names)
    spec, rows = Classifier.load(model).spec, []
    for name in names:
        picture = None
        try:
            whole = decoding.decode(name, 3, spec.white_level, least_side=_SIDE)
            picture = np.asarray(ImageOps.contain(whole, (_SIDE, _SIDE)))
            rows.append(previews.Preview(name, picture, reading.read(name, spec)))
        except UserError as error:
            rows.append(previews.Preview(str(error), picture))
    canvas.save(previews.previews(rows), out)
    return [row.caption for row in rows if row.given is None]
