"""Linear regression by gradient descent, tracked in the user's own MLflow database."""

import argparse

import mlflow
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=42)
parser.add_argument("--bias", action="store_true", help="fit an intercept")
args = parser.parse_args()

mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("regression")

x = np.random.default_rng(args.seed).normal(size=(64, 4))
y = x.sum(axis=1) + 1
if args.bias:
    x = np.column_stack([x, np.ones(len(x))])
weights = np.zeros(x.shape[1])

with mlflow.start_run():
    mlflow.log_params(vars(args))
    for epoch in range(4):
        weights -= 0.3 * x[:48].T @ (x[:48] @ weights - y[:48]) / 48
        mlflow.log_metric("val_mse", np.mean((x[48:] @ weights - y[48:]) ** 2), step=epoch)
    mlflow.log_dict({"weights": weights.tolist()}, "weights.json")
