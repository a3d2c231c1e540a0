"""The tests of one contrast on its scores, before any correction for others."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ablate.analysis import screening, stats
from ablate.analysis.confounds import sides_differ
from ablate.analysis.contrasts import Contrast
from ablate.analysis.evidence import Evidence, Losses, Screen
from ablate.analysis.results.tables import Floats
from ablate.analysis.samples import Samples, is_lopsided, sharing_seeds, with_lost_last
from ablate.analysis.scores import Scores


def tailed_variants(scores: Scores) -> tuple[str, ...]:
    """Return the variants with a run far from their others, such as a seed that never learned."""
    values = scores.values if scores.lost is None else np.where(scores.lost, np.nan, scores.values)
    return tuple(scores.variants[place] for place in np.flatnonzero(stats.have_tails(values)))


def measure(
    scores: Scores,
    contrast: Contrast,
    offset: float,
    tails: tuple[str, ...],
    screen: Screen | None = None,
) -> Evidence:
    """Test whether a contrast differs from `offset`.

    `tails` are the task's `tailed_variants`, and `screen` is what `seeds: screen` first saw of it.
    """
    places, weights = scores.locate(contrast.weights)
    values, ended = scores.values[:, places], scores.finished[:, places]  # [seeds, variants]
    groups = sharing_seeds(ended) if scores.is_paired else [[n] for n in range(len(places))]
    if is_fresh := screening.is_fresh(scores):
        groups = [np.flatnonzero(side).tolist() for side in (weights > 0, weights < 0) if any(side)]
    ranked, survivors, is_paired = values, None, len(groups) == 1
    if scores.lost is not None:
        lost, rival = scores.lost[:, places], offset if len(places) == 1 else math.nan
        ranked = with_lost_last(values, lost, lower_is_better=scores.lower_is_better, rival=rival)
    if ranked is not values:
        survivors = stats.t_test(*Samples.of(values, weights, groups, offset).each)
    samples = Samples.of(ranked, weights, groups, offset)
    seen = (scores.whole or scores).irregular[: scores.look] if is_fresh else scores.irregular
    counted, is_irregular = samples.counted, bool(seen[:, places].any())
    spreads = screening.spreads(scores, contrast, samples.each) if is_fresh else ()
    t_test = stats.t_test(*samples.each, spreads=() if is_irregular else spreads)

    needs_exact = is_irregular or bool(tails) or (is_fresh and math.isnan(t_test.error))
    # A screen tests once. Its first fresh seeds are too few for an exact test, which so waits.
    waits = bool(is_fresh and scores.looks and scores.look != scores.looks.at[-1])
    can_permute = t_test.seeds >= stats.FEWEST_SEEDS and _are_sides(groups, weights)
    p, least_p = t_test.p, math.inf
    if is_paired and not waits:
        p, least_p = stats.sign_flip_p(samples.each[0]), stats.smallest_sign_flip_p(t_test.seeds)
    elif needs_exact and can_permute and not waits:
        p, least_p = stats.permutation_p(samples.each[0], -samples.each[1])
    confounds, is_used = scores.confounds, counted.any(axis=1)
    seeds = scores.seeds[is_used].tolist()
    differ = partial(sides_differ, weights=contrast.weights, seeds=seeds, is_paired=is_paired)
    evidence = Evidence(
        contrast=contrast,
        is_ratio=scores.is_ratio,
        lower_is_better=scores.lower_is_better,
        t_test=t_test,
        p=p,
        least_p=least_p,
        losses=_losses(scores.whole or scores, places, weights, is_paired=is_paired),
        survivors=survivors,
        seeds_left_out=tuple(scores.seeds[~is_used & (is_paired | ended.any(axis=1))].tolist()),
        within=scores.within,
        is_paired=is_paired,
        has_irregular_runs=is_irregular,
        tails=tails,
        is_lopsided=is_lopsided(ranked, weights, counted),
        skew=samples.skew,
        look=scores.look,
        screen=screen,
        is_screening=screening.is_first(scores),
        is_closed=is_fresh and not (needs_exact and waits),
        mixed_libraries=tuple(name for name, used in confounds.libraries.items() if differ(used)),
        has_mixed_code=bool(confounds.code) and differ(confounds.code),
        is_unseeded=any(name in confounds.unseeded for name in contrast.weights),
        lacks_area=any(name in confounds.without_area for name in contrast.weights),
        has_stopped_runs=any(
            name in contrast.weights and seed in scores.seeds for name, seed in confounds.stopped
        ),
    )
    if screen:
        evidence = _after(screen, evidence)
    if scores.solved is None or not evidence.seeds:
        return evidence
    solved = scores.solved[:, places] & counted
    shares = 1 - solved.sum(axis=0) / counted.sum(axis=0)
    p_solve_rate = math.nan
    if len(places) == 2 and is_paired:
        first, second = solved.T
        p_solve_rate = stats.discordant_p(int(sum(first & ~second)), int(sum(second & ~first)))
    return replace(evidence, unsolved_shares=tuple(shares.tolist()), p_solve_rate=p_solve_rate)


def _after(screen: Screen, evidence: Evidence) -> Evidence:
    """Give a contrast the screen's direction for its tests, or its size if it has no others."""
    if not evidence.is_screening:
        least_p = evidence.least_p / (1 + evidence.is_one_sided)
        return replace(evidence, p=evidence.directed(evidence.p), least_p=least_p)
    test = evidence.t_test._replace(mean=screen.size)
    return replace(evidence, t_test=test, survivors=None, p=math.nan, is_closed=not screen.goes_on)


def _are_sides(groups: list[list[int]], weights: Floats) -> bool:
    """Whether the groups of variants that share seeds are just the contrast's two sides."""
    return len(groups) == 2 and all(len(set(weights[group] > 0)) == 1 for group in groups)


def _losses(scores: Scores, places: list[int], weights: Floats, *, is_paired: bool) -> Losses:
    """Count each side's lost runs, and all its runs that have ended."""
    ended = scores.finished[:, places]
    # Under `seeds: auto`, some variants have more seeds, for other comparisons' sake.
    if is_paired and scores.looks and not scores.looks.is_screen:
        ended = ended & ended.all(axis=1, keepdims=True)
    lost = ended & (False if scores.lost is None else scores.lost[:, places])
    sides = weights > 0, weights < 0
    return Losses(*(int(runs[:, side].sum()) for side in sides for runs in (lost, ended)))
