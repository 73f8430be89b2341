"""Load a trained network once, ask it often, and see which prototypes did the work."""

import numpy as np

import keras_gmpcaps as gmp

classifier = gmp.Classifier.load("digits_gmp")
test = gmp.zoo.info("digits_gmp").recipe.load_data().test

rows = classifier.predict(test.images)  # pixels run from 0 to 255; files and PIL images work too
print(f"Accuracy: {np.mean([row['label'] for row in rows] == test.labels.astype(str)):.1%}")
print("The first image:", rows[0])

features = classifier.embed(test.images)
nearest = np.linalg.norm(features - features[0], axis=1).argsort()[1:6]
print("The images most like it show", test.labels[nearest])

survey = gmp.prototypes.survey(classifier.model, test.images, test.labels)
for digit, shares in enumerate(survey.classes.usage()):
    print(f"The {digit}s divide among their prototypes as", shares.round(2))
