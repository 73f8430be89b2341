"""The backbones that a recipe or `gmp_capsnet` can name."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import keras
import msgspec

from keras_gmpcaps.backbones import applications, densenets, dinov2, resnets, stems
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.utils.errors import Count, check_name


class Backbone(NamedTuple):
    """A network from pixels in 0 to 1 to a feature map. It must be named "backbone".

    Attributes:
        build: Takes the input's shape, and then the values of `keys`, for which it has defaults.
        keys: Of the recipe.
        halves: With the same arguments, the backbone and the rest of its own classifier.
        takes_weights: Both also take `weights`, the recipe's `backbone_weights`.
    """

    build: Callable[..., keras.Model]
    keys: tuple[str, ...] = ()
    halves: Callable[..., densenets.Halves] | None = None
    takes_weights: bool = False


_SIZE = "backbone_width", "backbone_depth"
_APPLICATION = "applications:"
BACKBONES = {
    "compact": Backbone(stems.compact, _SIZE),
    "residual": Backbone(stems.residual, _SIZE),
    "detailed": Backbone(stems.detailed, _SIZE),
    "fine": Backbone(stems.fine, _SIZE),
    "densenet": Backbone(densenets.densenet, _SIZE, densenets.compact_halves),
    "densenet121": Backbone(densenets.densenet121, (), densenets.keras_halves, takes_weights=True),
    "dinov2_small": Backbone(dinov2.dinov2_small, takes_weights=True),
    "resnet18": Backbone(resnets.resnet18, takes_weights=True),
    "resnet50": Backbone(resnets.resnet50, takes_weights=True),
    "paper": Backbone(stems.paper_stem, ("stem_filters", "stem_kernel")),
    **{
        _APPLICATION + name: Backbone(
            functools.partial(applications.named, name), takes_weights=True
        )
        for name in applications.NAMES
    },
}


def backbone_names(like: object) -> list[str]:
    """For an error about the name `like`. Keras's many networks are listed only if one is meant."""
    theirs = [name for name in BACKBONES if name.startswith(_APPLICATION)]
    if str(like).startswith(_APPLICATION):
        return theirs
    return [*(name for name in BACKBONES if name not in theirs), f"{_APPLICATION}NAME"]


class BackboneSpec(InputSpec, frozen=True, kw_only=True):
    """The recipe's keys that a backbone's weights depend on."""

    backbone: str = "compact"
    backbone_width: Annotated[int, msgspec.Meta(ge=1, le=512)] = 32
    backbone_depth: Annotated[int, msgspec.Meta(ge=1, le=16)] = 2
    stem_filters: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 256
    stem_kernel: Count = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("backbone", self.backbone, backbone_names(self.backbone))


def build(spec: BackboneSpec, weights: str | None = None) -> keras.Model:
    return _call(BACKBONES[spec.backbone].build, spec, weights)


def halves(spec: BackboneSpec, weights: str | None = None) -> densenets.Halves:
    return _call(BACKBONES[spec.backbone].halves, spec, weights)


def _call(function: Any, spec: BackboneSpec, weights: str | None) -> Any:
    row = BACKBONES[spec.backbone]
    options = {"weights": weights} if row.takes_weights else {}
    return function(spec.input_shape, *(getattr(spec, key) for key in row.keys), **options)
