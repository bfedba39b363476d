"""Match files, tables, folders and archives, read into one dataset."""

from backgammon.importing.importer import import_dataset, read_sources
from backgammon.importing.report import FileReport, ImportReport

__all__ = ["FileReport", "ImportReport", "import_dataset", "read_sources"]
