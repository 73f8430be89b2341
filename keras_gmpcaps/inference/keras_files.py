"""A `.keras` file, opened so that it runs no code."""

from pathlib import Path

import keras

from keras_gmpcaps.utils.errors import UserError


def is_meant(name: str | Path) -> bool:
    """A model folder may be called `model.keras` too."""
    path = Path(name).expanduser()
    local = not str(name).startswith("hf://")
    return local and path.suffix == ".keras" and not (path / "recipe.json").exists()


def load(path: Path) -> keras.Model:
    path.stat()  # for the system's own word on a missing file
    try:
        # Compiled, it would need its loss, and a JAX model would have torch compile for minutes.
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except Exception as error:  # from Keras, zipfile, h5py and any layer's constructor
        cause = error
        while isinstance(cause.__context__, TypeError | ValueError):
            cause = cause.__context__
        raise UserError(
            f"Cannot load {path} in Keras's safe mode: {' '.join(str(cause).split())[:200]}. If it "
            "has layers of your own, load it yourself and pass the model from Python."
        ) from error
