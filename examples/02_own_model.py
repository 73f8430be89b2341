"""Wire the capsule layers into your own Keras model, and train it with `model.fit`."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_gmpcaps as gmp

keras.utils.set_random_seed(0)
digits = load_digits()
pixels = digits.images[..., None] * 255 / 16
x_train, x_test, y_train, y_test = train_test_split(pixels, digits.target)

model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(32, 3, activation="relu"),
        gmp.layers.PrimaryCapsules(num_parts=4, capsule_dim=8, num_prototypes=2, strides=2),
        gmp.layers.PrototypeSelection(num_prototypes=2),  # keeps each part's longest prototype
        gmp.layers.DenseCapsules(
            num_groups=10,
            capsule_dim=16,
            num_prototypes=3,
            kernel_regularizer=gmp.regularizers.NormalizedFrobenius(beta=1e-3),
        ),
        gmp.layers.CapsuleLength(),
        gmp.layers.ClassProbabilities(num_prototypes=3),
    ]
)
model.compile(keras.optimizers.Adam(5e-3), gmp.CompetitiveCrossEntropy(), metrics=["accuracy"])
model.fit(x_train, y_train, epochs=8, verbose=2)
print(f"Accuracy: {model.evaluate(x_test, y_test, verbose=0)[1]:.1%}")

# With pixels from 0 to 255, it can label files and pictures of any size too.
print(gmp.Classifier(model).predict(x_test[0], top_k=2))
