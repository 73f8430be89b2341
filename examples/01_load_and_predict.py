"""Load a trained network, classify with it, and see which prototypes did the work."""

import keras_gmpcaps as gmp

model = gmp.zoo.load("digits_gmp")
test = gmp.zoo.info("digits_gmp").recipe.load_data().test

probabilities = model.predict(test.images, verbose=0)  # pixels run from 0 to 255
print(f"Accuracy: {(probabilities.argmax(axis=1) == test.labels).mean():.1%}")

survey = gmp.prototypes.survey(model, test.images, test.labels)
for digit, shares in enumerate(survey.classes.usage()):
    print(f"The {digit}s divide among their prototypes as", shares.round(2))
