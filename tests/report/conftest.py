from tests.support.figures import blank_figures  # noqa: F401
