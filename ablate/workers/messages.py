"""What a pool and its workers say to each other."""

from typing import Literal, NamedTuple

from ablate.store.job import Ending, Job

Check = Literal["check", "check for elsewhere", "time"]


class Order(NamedTuple):
    job: Job
    action: Literal["train"] | Check = "train"


class Progress(NamedTuple):
    step: int


class Note(NamedTuple):
    text: str


class Trained(NamedTuple):
    ending: Ending


class Checked(NamedTuple):
    effective: str  # a digest of the settings, with the defaults of their targets filled in
    seconds_per_step: float | None


class Failed(NamedTuple):
    summary: str
    traceback: str = ""
    is_refusal: bool = False  # of bad input, as opposed to a crash


Message = Progress | Note | Trained | Checked | Failed
