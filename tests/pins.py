"""The zoo's pinned predictions. `python tests/pins.py NAME` pins an entry's new weights."""

import json
import sys
from pathlib import Path

import numpy as np

import keras_gmpcaps as gmp

FILE = Path(__file__).parent / "fixtures" / "predictions.json"


def trained():
    return [name for name in gmp.zoo.names() if gmp.zoo.info(name).metrics]


def strokes(rows, columns, channels):
    """Two drawings that need no data set, and no random generator whose stream could change."""
    y, x = np.mgrid[-1 : 1 : rows * 1j, -1 : 1 : columns * 1j]
    distances = np.stack([np.hypot(1.4 * x, y + 0.1) - 0.6, y - 0.5 * np.sin(4 * x + 1)])
    return np.repeat(255 * np.exp(-40 * distances**2)[..., None], channels, axis=3)


def predictions(name):
    """Log-probabilities, so that the unlikely classes count too. Of a verifier, some capsules."""
    model = gmp.zoo.load(name)
    outputs = model.predict_on_batch(strokes(*model.input_shape[1:]).astype("float32"))
    return outputs[:, 138:148, 0] if outputs.ndim == 3 else np.log(outputs)


if __name__ == "__main__":
    pins = json.loads(FILE.read_text())
    pins |= {name: predictions(name).astype(float).round(3).tolist() for name in sys.argv[1:]}
    lines = [f'  "{name}": {json.dumps(pins[name])}' for name in sorted(pins)]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
