"""Numbers from a study's tidy tables: summaries, effects and verdicts. Nothing here draws."""

from ablate.analysis.study import estimate_effects, judge_claims, summarise

__all__ = ["estimate_effects", "judge_claims", "summarise"]
