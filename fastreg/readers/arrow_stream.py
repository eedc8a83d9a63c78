"""Any table that offers Arrow's stream interface, such as a DuckDB relation."""

from __future__ import annotations

import mmap
import tempfile
from typing import Any

from fastreg.readers.frames import is_frame
from fastreg.support.optional import is_instance, require

_HELD_BYTES = 1 << 26  # a larger stream goes to disk


def rereadable(data: Any) -> Any:
    """A stream, which may be readable only once, as an Arrow table. Other data is returned as it is."""
    is_ours = (
        is_frame(data)
        or is_instance(data, "polars", "LazyFrame")
        or is_instance(data, "dask.dataframe", "DataFrame")
    )
    if is_ours or not hasattr(type(data), "__arrow_c_stream__"):
        return data
    pa = require("pyarrow", "Reading an Arrow stream")
    try:
        reader, held, size = pa.RecordBatchReader.from_stream(data), [], 0
    except pa.ArrowInvalid:
        raise TypeError(
            f"The data is a {type(data).__name__}, but a formula needs a table of named columns."
        ) from None
    for batch in reader:
        held.append(batch)
        if (size := size + batch.nbytes) > _HELD_BYTES:
            break
    else:
        return pa.Table.from_batches(held, reader.schema)
    with tempfile.TemporaryFile() as spool:
        with pa.ipc.new_stream(spool, reader.schema) as writer:
            while held:
                writer.write_batch(held.pop(0))
            for batch in reader:
                writer.write_batch(batch)
        spool.flush()
        # The table lies in the file's pages, which last as long as it does.
        return pa.ipc.open_stream(
            pa.py_buffer(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
        ).read_all()
