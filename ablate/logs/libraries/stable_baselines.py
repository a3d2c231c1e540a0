"""Stable-Baselines3. Source: `HumanOutputFormat` in `stable_baselines3/common/logger.py`.

It prints boxed tables, in which a row such as `| rollout/ | |` heads the rows below it.
"""


def group_of(name: str, value: str) -> str:
    """Return the group that a row of two cells begins, or "" if it is an ordinary row."""
    return name.removesuffix("/") if name.endswith("/") and not value else ""
