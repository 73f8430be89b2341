"""Deep multi-prototype capsule networks for Keras 3, on TensorFlow, JAX and torch.

Importing this package imports no backend. `__init__.pyi` lists the names, which load on first use.
"""

import importlib
import sys
from types import ModuleType

import lazy_loader
import wrapt

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_REGISTERED = "ops", "regularizers", "losses", "metrics", "optimizers", "layers"
_WATCHED = "keras", *(f"{__name__}.{name}" for name in _REGISTERED)
_imported: set[str] = set()


def _register(module: ModuleType) -> None:
    """Register our classes with Keras once it is imported, so that it opens our `.keras` files.

    If one of our modules is importing Keras, that waits until the module is complete.
    """
    _imported.add(module.__name__)
    if _imported >= {name for name in _WATCHED if name in sys.modules}:
        for name in _WATCHED:
            importlib.import_module(name)


for _name in reversed(_WATCHED):
    wrapt.register_post_import_hook(_register, _name)
