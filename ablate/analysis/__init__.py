"""Numbers from a study's tidy tables: summaries, effects and verdicts. Nothing here draws."""

from ablate.analysis.claims import judge_claims
from ablate.analysis.inference import estimate_effects
from ablate.analysis.summary import summarise

__all__ = ["estimate_effects", "judge_claims", "summarise"]
