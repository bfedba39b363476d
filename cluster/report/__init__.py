"""One self-contained HTML page about one or more runs. `docs/reference/report.md` describes it."""

from cluster.report.page import render

__all__ = ["render"]
