"""Keras networks: the CNN, a user's network, and the `Trainer` that both share."""
