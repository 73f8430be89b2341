"""Use the competitive cross-entropy without capsules, as in Ghiasi-Shirazi (2019).

Are these digits odd or even? No single plane parts the two, so a linear layer with one unit for
each class does badly. With several units for each class, which compete for its examples, the same
layer learns a prototype for each shape.
"""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_gmpcaps as gmp

keras.utils.set_random_seed(0)
digits = load_digits()
x_train, x_test, y_train, y_test = train_test_split(digits.data / 16, digits.target % 2)


def accuracy(num_prototypes: int) -> float:
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(2 * num_prototypes)])
    model.compile(
        keras.optimizers.Adam(0.03),
        gmp.CompetitiveCrossEntropy(num_prototypes, from_logits=True),
        metrics=[gmp.metrics.ClassAccuracy(num_prototypes, from_logits=True)],
    )
    model.fit(x_train, y_train, batch_size=128, epochs=30, verbose=0)
    return model.evaluate(x_test, y_test, batch_size=512, verbose=0)[1]


print(f"With one unit for each class: {accuracy(1):.1%}")
print(f"Accuracy: {accuracy(8):.1%}, with eight prototypes for each")
