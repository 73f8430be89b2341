"""A recipe: which of its keys apply, how they must fit together, and its JSON."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from keras_gmpcaps import tasks
from keras_gmpcaps.datasets import Data, Dataset, Source, decided, open_source, protocols
from keras_gmpcaps.datasets.readers.published import DATASETS
from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.recipes import networks, parsing, sections
from keras_gmpcaps.recipes.networks import BACKBONES, HEADS, Head, Parts
from keras_gmpcaps.utils.errors import UserError, check_name, refuse

FORMAT_VERSION = 2
# Of the keys up to the task's, those that trained weights do not depend on.
_NOT_ARCHITECTURE = (
    *("white_level", "dataset", "protocol", "split", "class_names", "validation_fraction"),
    *("file_column", "label_column", "backbone_weights", "start_from", "freeze_backbone"),
    *("beta", "competition", "exact_gradients", "start_alike", "dropout", "remember"),
    "kind_names",
)


class Recipe(sections.TrainingKeys, frozen=True, kw_only=True):
    """Every setting of a run, as attributes. It is stored as `recipe.json`.

    Each network and backbone reads some of the keys. Setting another is an error, unless that
    only turns it off.

    Examples:
        >>> import keras_gmpcaps as gmp
        >>> recipe = gmp.zoo.info("digits_gmp").recipe
        >>> recipe.replace(epochs=5).epochs
        5
    """

    format_version: Literal[2] = 2
    description: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset is not None:
            check_name("dataset", self.dataset, DATASETS)
        if ">" not in self.routing:  # a registered name is looked up when the network is built
            check_name("routing", self.routing, networks.ROUTINGS)
        names, counts = self.class_names, self.num_prototypes
        has_trained_backbone = self.pretrain_epochs or self.backbone_weights or self.start_from
        refuse(
            *((getattr(self, k) == math.inf, f"`{k}` must be finite") for k in self.keys_in_use()),
            (
                len(set(names)) != len(names) or len(names) == 1,
                "`class_names` must be two or more different names",
            ),
            (self.start_from and self.backbone_weights, "set start_from or backbone_weights"),
            (self.decoder and self.focus, "set decoder or focus"),
            (
                self.decoder and self.reads("parts") and not self.multi_label,
                "`decoder` needs network=capsnet, or gmp_capsnet with multi_label",
            ),
            (
                self.head.needs_halves and not networks.find_backbone(self.backbone).halves,
                f"network={self.network} needs backbone=densenet or densenet121",
            ),
            (
                self.task.needs_signatures and not PREPROCESSINGS[self.preprocessing].personal,
                f"network={self.network} needs preprocessing=signature, strokes or ink",
            ),
            (
                self.freeze_backbone and not has_trained_backbone,
                "`freeze_backbone` needs `pretrain_epochs`, `backbone_weights` or `start_from`. "
                "To train from scratch, use images_gmp",
            ),
            (
                isinstance(counts, tuple)
                and self.discovery_epochs
                and 0 < len(names) != len(counts),
                f"`num_prototypes` must be one count, or one for each of the {len(names)} classes",
            ),
        )

    @classmethod
    def from_fields(
        cls, fields: Any, context: str = "Invalid setting", inherited: Collection[str] = ()
    ) -> Self:
        """Return the recipe that has these keys, and its head's defaults for the others.

        Args:
            fields: The keys and their values, in JSON's types.
            context: How an error starts.
            inherited: Keys that are dropped if they do not apply, instead of being refused.
        """
        if not isinstance(fields, Mapping):
            raise UserError(f"{context}: it must be an object of keys and values.")
        version = fields.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"{context}: format {version} needs a newer keras-gmpcaps.")
        network = str(fields.get("network", "gmp_capsnet"))
        backbone, multi_label = str(fields.get("backbone", "compact")), fields.get("multi_label")
        try:
            unread = _unread_keys(network, backbone, multi_label is True)
            for key, reason in unread.items():
                if fields.get(key) and key not in inherited:
                    raise UserError(f"`{key}` does not apply {reason}")
        except UserError as error:
            raise UserError(f"{context}: {error}") from None
        applying = {key: value for key, value in fields.items() if key not in unread}
        defaults = {**HEADS[network].defaults, "calibrate": "calibrate" not in unread}
        return parsing.convert(defaults | applying, cls, context)

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with other values. `augmentation.shift` and the like reach inside.

        Under another `network`, a key keeps its value only if both read it with the same default.
        """
        fields, changes = self.to_fields(), parsing.to_builtins(changes)
        if changes.get("start_from") and self.backbone_weights == networks.PRETRAINED:
            del fields["backbone_weights"]  # that model's backbone takes their place
        old, new = self.head.defaults, HEADS.get(str(changes.get("network")), self.head).defaults
        fields = {key: value for key, value in fields.items() if old.get(key) == new.get(key)}
        for key, value in changes.items():
            outer, _, inner = key.partition(".")
            if inner and isinstance(fields.get(outer), dict):
                fields[outer][inner] = value
            else:
                fields[key] = value
        return self.from_fields(fields, inherited=fields.keys() - changes.keys())

    def load_data(self, source: Data | None = None, *, skip_bad: bool = False) -> Dataset:
        """Return the recipe's data set, or `source`, preprocessed as its network takes it.

        Args:
            source: Any `data` that `train` takes.
            skip_bad: Go on without the files that cannot be read, and list them as `skipped`.
        """
        source = self.open(source)
        names = self.class_names or source.classes_to_learn(())
        data = source.load(self, names, skip_bad, self.task.check_labels)
        protocol = self.protocol or source.protocol
        return protocols.divide(data, protocol, self.split) if protocol else data

    def open(self, data: Data | None = None, decisions: str | Path | None = None) -> Source:
        """Find `data`, or the recipe's data set, without decoding it. Apply a `decisions` file."""
        arguments = self.dataset, self.class_names, self.task.openers, self.reads_scans
        columns: dict[str, Any] = {
            "file_column": self.file_column,
            "label_column": self.label_column,
        }
        return decided(open_source(data, *arguments, **columns), decisions)

    @property
    def head(self) -> Head:
        return HEADS[self.network]

    @property
    def task(self) -> tasks.Task:
        return _task(self.head, self.multi_label)

    @property
    def caches_features(self) -> bool:
        """Whether its head is trained alone, on the features of a backbone that came trained."""
        is_given = self.backbone_weights or self.start_from
        return bool(self.head.is_cached and is_given and not self.pretrain_epochs)

    @property
    def parts_in_use(self) -> tuple[Parts, ...]:
        """`parts`, or else the default for these classes and this backbone."""
        filters = self.stem_filters if self.backbone == "paper" else None
        return self.parts or networks.default_parts(len(self.class_names), filters)

    def with_parts(self) -> Self:
        """Write the default `parts` out, since they change with the number of classes."""
        return self.replace(parts=self.parts_in_use) if self.reads("parts") else self

    def keys_in_use(self) -> list[str]:
        """Return the keys that apply to this network, backbone and task."""
        unread = _unread_keys(self.network, self.backbone, self.multi_label)
        ordered = dict.fromkeys(("format_version", "description", *self.__struct_fields__))
        return [key for key in ordered if key not in unread]

    def reads(self, key: str) -> bool:
        return key in self.keys_in_use()

    def to_fields(self) -> dict[str, Any]:
        """Return every key that applies, in JSON's types."""
        values = parsing.to_builtins(self)
        return {key: values[key] for key in self.keys_in_use()}

    def to_json(self) -> bytes:
        """Return the text of `recipe.json`, with one key a line."""
        fields = self.to_fields().items()
        lines = [f'  "{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in fields]
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    def architecture(self) -> dict[str, Any]:
        """Return all that trained weights depend on, in JSON's types."""
        keys = set(sections.TaskKeys.__struct_fields__).difference(_NOT_ARCHITECTURE)
        fields = {key: value for key, value in self.to_fields().items() if key in keys}
        competes = {"competes": self.competition > 0} if self.reads("competition") else {}
        return fields | {"classes": len(self.class_names)} | competes


def _task(head: Head, multi_label: bool) -> tasks.Task:
    return head.task or (tasks.MULTI_LABEL if multi_label else tasks.CLASSIFICATION)


def _unread_keys(network: str, backbone: str, multi_label: bool) -> dict[str, str]:
    """Return the keys that do not apply, each with the end of a sentence that says why."""
    check_name("network", network, HEADS)
    head, unread = HEADS[network], dict[str, str]()
    for option, chosen, table in ("backbone", backbone, BACKBONES), ("network", network, HEADS):
        chooser = f"{option}={chosen}" if "backbone" in head.keys else f"network={network}"
        for key in {key for row in table.values() for key in row.keys} - unread.keys():
            readers = " or ".join(name for name, row in table.items() if key in row.keys)
            unread[key] = f"to {chooser}. It needs {option}={readers}"
    own = networks.find_backbone(backbone).keys if "backbone" in head.keys else ()
    unread = {key: why for key, why in sorted(unread.items()) if key not in (*head.keys, *own)}
    task = _task(head, multi_label)
    return unread | dict.fromkeys(task.unread_keys, f"to {task.description}")
