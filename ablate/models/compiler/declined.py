"""How every stage says that a step is not for the compiler."""


class Declined(BaseException):
    """`reason` completes "the step ...". `place` names the operation and the user's line.

    It passes through the user's step, where an `except Exception` must not take another path.
    """

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(reason)
        self.reason, self.place = reason, place

    def anew(self) -> "Declined":
        """Without the traceback, whose frames hold the model."""
        return Declined(self.reason, self.place)

    def __str__(self) -> str:
        return f"its step {self.reason}" + (f" ({self.place})" if self.place else "")


def mixes_samples() -> Declined:
    return Declined("mixes the samples of a batch")
