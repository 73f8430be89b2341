from keras_gmpcaps.recipes.recipe import *
