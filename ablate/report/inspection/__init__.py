"""A page that shows what trained runs do on one example. See docs/inspection.md."""

from ablate.report.inspection.page import write_page

__all__ = ["write_page"]
