"""Writes model.keras, and its weights as Keras names them. Run it where Keras is installed."""

from pathlib import Path

if __name__ == "__main__":
    import keras
    import numpy as np
    from keras import layers

    keras.utils.set_random_seed(0)
    tokens = keras.Input((3,), dtype="int32")
    x = layers.Embedding(5, 2, name="words")(tokens)
    x = layers.Conv1D(2, 1, use_bias=False, name="mix")(x)
    x = layers.BatchNormalization(scale=False, name="norm")(x)
    x = layers.MultiHeadAttention(1, 2, name="attend")(x, x)
    x = layers.Bidirectional(layers.LSTM(1), name="both")(x)
    x = keras.Sequential([layers.Dense(2, name="inner")], name="block")(x)
    x = layers.Dense(2, name="hidden", dtype="bfloat16")(x)
    model = keras.Model(tokens, layers.Dense(1, name="head")(x))
    for weight in model.weights:
        weight.assign(keras.random.normal(weight.shape, dtype=weight.dtype))
    model.save(Path(__file__).with_name("model.keras"))
    weights = {x.path: np.asarray(x.numpy(), np.float32) for x in model.weights}
    np.savez_compressed(Path(__file__).with_name("weights.npz"), **weights)
