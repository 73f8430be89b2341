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
    "fashion_mnist_gmp": {
        "backbone": "residual",
        "backbone_width": 40,
        "parts": [[8, 1, 8], [16, 1, 8]],
        "num_iterations": 2,
        "beta": 0.001,
        "competition": 1,
        "sharpness": 1,
        "head_filters": 128,
        "pretrain_epochs": 0,
        "pretrain_rate": None,
        "epochs": 36,
        "finish_epochs": 6,
        "optimizer": "adam",
        "mixed_precision": False,
        "learning_rate": 0.006,
        "weight_decay": 0.05,
        "augmentation.erase": 0.7,
    },
    "mnist_gmp": {
        "discovery_epochs": 0,
        "balance_kinds": 0,
        "augmentation.pen": 0,
        "augmentation.shear": 0.12,
    },
}
