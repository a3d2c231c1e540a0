"""The benchmark of error rates, imported as when it runs: with its own folder on the path."""

import sys
from pathlib import Path
from unittest.mock import patch

with patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    import error_rates
    import noises

__all__ = ["error_rates", "noises"]
