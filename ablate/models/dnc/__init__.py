"""The differentiable neural computer, and the names that a subclass needs."""

from ablate.models.dnc.interface import Field, Fields
from ablate.models.dnc.model import DNC
from ablate.models.dnc.state import State

__all__ = ["DNC", "Field", "Fields", "State"]
