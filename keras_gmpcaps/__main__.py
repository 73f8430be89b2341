from keras_gmpcaps.cli import main

main()
