"""Write a routing of your own, train with it, and load it again."""

import keras
from keras import ops

import keras_gmpcaps as gmp


@keras.saving.register_keras_serializable("example")
class CosineRouting(gmp.ops.Routing):
    """A child favours the parents whose direction it predicts, whatever their length."""

    def couple(self, votes: gmp.ops.Votes, num_iterations: int, **learned: object) -> object:
        couplings = votes.even()  # (batch, children, parents)
        for _ in range(num_iterations - 1):
            directions = ops.normalize(votes.summed(couplings))  # (batch, parents, dim)
            couplings = ops.softmax(votes.agreement(directions), axis=2)
        return couplings


# A layer, or `gmp_capsnet`, takes routing=CosineRouting(). A recipe takes its registered name.
settings: dict = {"routing": "example>CosineRouting", "parts": [[4, 2, 8]], "epochs": 6}
gmp.train("digits_gmp", "runs/cosine", overwrite=True, verbose=False, **settings)
print(f"Accuracy: {gmp.evaluate('runs/cosine')['accuracy']:.1%}")
