"""Kinds of seed noise for simulated studies: made up, or drawn from the published runs."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from ablate.analysis.results.folder import read_folder
from ablate.analysis.scores import Scores, score_runs

LUCK = 0.5  # the spread of what all of a seed's runs share, where a run's own noise has spread 1
CAP = 0.5  # a third of the runs pass it
QUIET = 0.2

Random = np.random.Generator
# Returns [seeds, variants] scores, and which are capped if any can be. `on` marks the variants
# that have the first switch on. Every variant has the same expected score.
Noise = Callable[[Random, int, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


def normal(random: Random, seeds: int, on: np.ndarray):
    return random.normal(0, LUCK, (seeds, 1)) + random.normal(size=(seeds, len(on))), None


def skewed(random: Random, seeds: int, on: np.ndarray):
    return np.exp(normal(random, seeds, on)[0]), None


def unequal(random: Random, seeds: int, on: np.ndarray):
    return random.normal(0, np.where(on, 1, QUIET), (seeds, len(on))), None


def capped(random: Random, seeds: int, on: np.ndarray):
    values, _ = normal(random, seeds, on)
    return np.minimum(values, CAP), values > CAP


def skewed_against_quiet(random: Random, seeds: int, on: np.ndarray):
    shape = seeds, len(on)
    return np.where(on, random.exponential(1, shape), random.normal(1, QUIET, shape)), None


def capped_against_quiet(random: Random, seeds: int, on: np.ndarray):
    shape, beyond = (seeds, len(on)), math.erfc(CAP / math.sqrt(2)) / 2
    mean = CAP * beyond - math.exp(-(CAP**2) / 2) / math.sqrt(2 * math.pi)  # of min(N(0, 1), CAP)
    values = np.where(on, random.normal(0, 1, shape), random.normal(mean, QUIET, shape))
    return np.minimum(values, CAP), values > CAP


def heavy(random: Random, seeds: int, on: np.ndarray):
    """Student's t with 3 degrees of freedom, scaled to a standard deviation of 1."""
    return random.standard_t(3, (seeds, len(on))) / math.sqrt(3), None


def independent(random: Random, seeds: int, on: np.ndarray):
    return random.normal(size=(seeds, len(on))), None


def one_noisier(random: Random, seeds: int, on: np.ndarray):
    return random.normal(0, np.where(on, 3, 1), (seeds, len(on))), None


def real_steps(random: Random, seeds: int, on: np.ndarray):
    """Draws from the steps to solve of one DNC of `confirmation`, in its standard deviations."""
    scores = _published_scores("confirmation")[random.integers(2)]
    rows, column = random.integers(len(scores.seeds), size=(seeds, len(on))), random.integers(8)
    own = scores.values[:, column]
    return -own[rows] / own.std(), scores.irregular[rows, column]


def real_errors(random: Random, seeds: int, on: np.ndarray):
    """Draws from the final bit errors of one DNC of `confirmation`, in its standard deviations."""
    own = centred_errors()[random.integers(2)][:, random.integers(8)]
    return -random.choice(own, (seeds, len(on))) / own.std(), None


def shifted_errors(random: Random, seeds: int, on: np.ndarray):
    """Draws from each DNC's final bit errors in `confirmation`, all shifted to the same mean."""
    errors = centred_errors()[random.integers(2)]
    rows = random.integers(len(errors), size=(seeds, len(on)))
    return -errors[rows, random.permutation(max(8, len(on)))[: len(on)] % 8] / errors.std(), None


def published(random: Random, seeds: int, on: np.ndarray):
    """The eight DNCs on one of the paper's tasks, with their names shuffled within each seed."""
    scores = _published_scores("paper")[random.integers(3)]
    rows = random.permutation(len(scores.seeds))[:seeds, None]
    columns = random.permuted(np.tile(np.arange(8), (len(rows), 1)), axis=1)[:, : len(on)]
    return scores.values[rows, columns], scores.irregular[rows, columns]


NOISES = [
    normal,
    skewed,
    unequal,
    capped,
    published,
    skewed_against_quiet,
    capped_against_quiet,
    shifted_errors,
]
SCREEN_NOISES = [independent, normal, heavy, one_noisier, real_steps, real_errors, shifted_errors]
PUBLISHED = Path(__file__).parents[1] / "results" / "published"


@cache
def centred_errors() -> list[np.ndarray]:
    """Return each task's final bit errors, as [seeds, variants], less each variant's mean."""
    by_task = pd.read_csv(PUBLISHED / "confirmation" / "runs.csv").groupby("task")
    tables = (runs.pivot_table("final", "seed", "variant").to_numpy() for _, runs in by_task)
    return [table - table.mean(axis=0) for table in tables]


@cache
def _published_scores(study: str) -> list[Scores]:
    results = read_folder(PUBLISHED / study)
    return [score_runs(results.plan, results.runs, task) for task in results.plan.tasks]
