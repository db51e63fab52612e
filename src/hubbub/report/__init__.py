"""A run folder as a page."""

from hubbub.report.page import write_report

__all__ = ["write_report"]
