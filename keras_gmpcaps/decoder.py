"""Training and looking through the decoder of `capsnet(..., decoder=True)`."""

from keras_gmpcaps.models.decoder import reconstruct, vary, with_labels

__all__ = ["reconstruct", "vary", "with_labels"]
