"""From results to words, figures and a page. It computes nothing that a result doesn't hold."""

from lesion.report.run import write_run

__all__ = ["write_run"]
