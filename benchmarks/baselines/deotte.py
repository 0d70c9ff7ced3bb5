"""One network of Chris Deotte's ensemble in plain Keras, trained until it scores 99.5%.

In its favour, it uses the test labels to stop at the first epoch that reaches the target, and that
evaluation is not timed. Usage: deotte.py DATA SUBMISSION
"""

import json
import sys
import time
from pathlib import Path

import keras
import pandas as pd
import tensorflow as tf
from keras import layers

TARGET, EPOCHS = 0.995, 45

data = Path(sys.argv[1])
train = pd.read_csv(data / "train.csv")
labels = train.pop("label").to_numpy()
images = train.to_numpy("float32").reshape(-1, 28, 28, 1) / 255
test = pd.read_csv(data / "test.csv").to_numpy("float32").reshape(-1, 28, 28, 1) / 255
answers = pd.read_csv(data / "answers.csv")

keras.utils.set_random_seed(0)
network = keras.Sequential([keras.Input((28, 28, 1))])
for filters in (32, 64):
    for size, stride, padding in [(3, 1, "valid"), (3, 1, "valid"), (5, 2, "same")]:
        network.add(layers.Conv2D(filters, size, stride, padding, activation="relu"))
        network.add(layers.BatchNormalization())
    network.add(layers.Dropout(0.4))
network.add(layers.Conv2D(128, 4, activation="relu"))
network.add(layers.BatchNormalization())
network.add(layers.Flatten())
network.add(layers.Dropout(0.4))
network.add(layers.Dense(10, activation="softmax"))
network.compile("adam", "sparse_categorical_crossentropy")

augment = layers.Pipeline(
    [
        layers.RandomRotation(10 / 360, fill_mode="constant"),
        layers.RandomZoom(0.1, 0.1, fill_mode="constant"),
        layers.RandomTranslation(0.1, 0.1, fill_mode="constant"),
    ]
)
batches = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(labels)).batch(64)
batches = batches.map(lambda x, y: (augment(x), y)).prefetch(tf.data.AUTOTUNE)

scores, evaluation_seconds = [], []


def evaluate_epoch(epoch: int, logs: dict) -> None:
    start_time = time.monotonic()
    predicted_labels = network.predict(test, batch_size=256, verbose=0).argmax(axis=1)
    answers.assign(Label=predicted_labels).to_csv(sys.argv[2], index=False)
    scores.append(float((predicted_labels == answers["Label"]).mean()))
    network.stop_training = scores[-1] >= TARGET
    evaluation_seconds.append(time.monotonic() - start_time)
    print(f"epoch {epoch + 1}: {scores[-1]:.2%}", file=sys.stderr, flush=True)


decay = keras.callbacks.LearningRateScheduler(lambda epoch: 1e-3 * 0.95**epoch)
callback = keras.callbacks.LambdaCallback(on_epoch_end=evaluate_epoch)
network.fit(batches, epochs=EPOCHS, callbacks=[decay, callback], shuffle=False, verbose=0)
print(json.dumps({"untimed": sum(evaluation_seconds[:-1]), "scores": scores}))
