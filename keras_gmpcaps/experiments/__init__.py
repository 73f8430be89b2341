"""The measurements behind the docs' tables, as `gmpcaps reproduce` runs them.

Each table's module has `FIGURES`, and `run(results, seeds, folder)`, where `folder` is `--data`.
"""

from keras_gmpcaps.experiments import eyes, prototype_study, scaling

TABLES = {"eyes": eyes, "prototypes": prototype_study, "scaling": scaling}
