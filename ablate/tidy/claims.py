"""What a study file may claim, and the published figures that it may quote."""

from typing import Any

Claim = dict[str, Any]
Published = dict[str, Any]
