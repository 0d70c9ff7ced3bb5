"""Models on feature vectors: the SVM, KNN, the MLP and a user's scikit-learn estimator."""
