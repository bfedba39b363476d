"""Match files, tables, folders and archives, read into one dataset."""

from backgammon.importing.importer import import_dataset, read_sources
from backgammon.importing.report import FileReport, Report

__all__ = ["FileReport", "Report", "import_dataset", "read_sources"]
