"""Cross-validated accuracy of nearest neighbours on scikit-learn's wine data."""

from sklearn.datasets import load_wine
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def evaluate(scale=False, seed=0):
    model = make_pipeline(StandardScaler() if scale else None, KNeighborsClassifier())
    splits = ShuffleSplit(n_splits=5, test_size=0.4, random_state=seed)
    return cross_val_score(model, *load_wine(return_X_y=True), cv=splits).mean()
