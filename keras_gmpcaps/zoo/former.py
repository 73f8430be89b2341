"""What the zoo's recipes set in version 0.1.0, where they now set something else."""

from typing import Any

FORMERLY: dict[str, dict[str, Any]] = {
    "images_gmp": {"calibrate": False},
    "signatures_gmp": {
        "calibrate": False,
        "optimizer": "adam",
        "pretrain_epochs": 8,
        "epochs": 6,
        "finish_epochs": 2,
        "num_iterations": 2,
    },
    "mnist_gmp": {
        "discovery_epochs": 0,
        "balance_kinds": 0,
        "augmentation.pen": 0,
        "augmentation.shear": 0.12,
    },
}
