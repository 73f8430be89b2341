from keras_gmpcaps.cli.commands import app, main
