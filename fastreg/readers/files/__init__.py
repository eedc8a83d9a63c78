"""CSV, TSV and Parquet files, streamed in pieces of bounded size."""

from fastreg.readers.files.paths import expand
from fastreg.readers.files.stream import FileStream

__all__ = ["FileStream", "expand"]
