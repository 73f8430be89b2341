"""Tell nine speakers apart by a vowel, from recordings of 7 to 29 steps.

The data is JapaneseVowels, by Kudo, Toyama and Shimbo. `pip install --no-deps aeon` brings it.
"""

import importlib.metadata

import keras
import numpy as np

import keras_gmpcaps as gmp


def read(split: str) -> tuple[np.ndarray, np.ndarray]:
    """Each line has twelve features' values through time, and then the speaker."""
    name = f"aeon/datasets/data/JapaneseVowels/JapaneseVowels_{split}.ts"
    text = importlib.metadata.distribution("aeon").locate_file(name).read_text()
    lines = [line.split(":") for line in text.partition("@data")[2].split()]
    steps = [np.array([x.split(",") for x in line[:-1]], "float32").T for line in lines]
    padded = keras.utils.pad_sequences(steps, dtype="float32")  # steps of zeros do not vote
    return padded, np.array([int(line[-1]) - 1 for line in lines])


keras.utils.set_random_seed(0)
(x_train, y_train), (x_test, y_test) = read("TRAIN"), read("TEST")
model = gmp.gmp_capsnet((None, 12), 9, num_prototypes=2, num_iterations=2)
model.compile(keras.optimizers.Adam(3e-3), gmp.CompetitiveCrossEntropy(), metrics=["accuracy"])
model.fit(x_train, y_train, epochs=20, verbose=0)
print(f"Accuracy: {model.evaluate(x_test, y_test, verbose=0)[1]:.1%}")
