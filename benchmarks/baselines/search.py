"""Optuna over a scikit-learn pipeline, on every core. Usage: search.py DATA HELD_ROWS GRID"""

import json
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

train = pd.read_csv(Path(sys.argv[1]) / "train.csv")
labels = train.pop("label").to_numpy()
pixels = train.to_numpy("float32") / 255
held_out = np.isin(np.arange(len(labels)), np.load(sys.argv[2]))


def score_params(trial: optuna.Trial) -> float:
    components = trial.suggest_int("pca_components", 1, 784)
    svm = SVC(C=trial.suggest_float("C", 1e-3, 1e3), gamma=trial.suggest_float("gamma", 1e-4, 1))
    model = make_pipeline(PCA(components), svm).fit(pixels[~held_out], labels[~held_out])
    return model.score(pixels[held_out], labels[held_out])


points = json.loads(sys.argv[3])
study = optuna.create_study(direction="maximize")
for point in points:
    study.enqueue_trial(point)
study.optimize(score_params, n_trials=len(points), n_jobs=-1)
print(json.dumps({"scores": [trial.value for trial in study.trials]}))
