"""PCA with an SVM, or 3-NN, in scikit-learn. Usage: classical.py DATA SUBMISSION svm|knn"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

data = Path(sys.argv[1])
train, test = pd.read_csv(data / "train.csv"), pd.read_csv(data / "test.csv")
labels = train.pop("label")
model = {
    "svm": make_pipeline(PCA(50), SVC(C=10, gamma=0.025)),
    "knn": KNeighborsClassifier(3, n_jobs=-1),
}[sys.argv[3]]
model.fit(train.to_numpy("float32") / 255, labels)
submission = pd.read_csv(data / "sample_submission.csv")
submission["Label"] = model.predict(test.to_numpy("float32") / 255)
submission.to_csv(sys.argv[2], index=False)
