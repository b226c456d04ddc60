"""Recognise data that comes in chunks, and read it as one table after another."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jreg._design.tables.conversion import is_frame
from jreg._design.tables.table import Table
from jreg._design.variables.rows import MAX_LEVELS
from jreg.errors import DataError, InputError

# Failed calls left these readers half read, and reading on would lose rows in silence. The list
# belongs to the module because the fact must outlive the call, and a generator cannot be marked. It
# keeps its readers alive, so it is short.
_unfinished: deque[Iterator[Any]] = deque(maxlen=16)


def is_chunked(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and is_frame(data[0])
    whole = is_frame(data) or isinstance(data, Mapping | Sequence) or hasattr(data, "__array__")
    return not whole and (isinstance(data, Iterable | Chunks) or _is_arrow_source(data))


def _is_arrow_source(data: Any) -> bool:
    return hasattr(data, "to_batches") or hasattr(data, "iter_batches")


class Chunks:
    """This reads the chunks. ``header`` has their columns, and ``from_arrow`` tells their kind."""

    def __init__(self, data: Any, least_rows: int = 2 * MAX_LEVELS, least_entries: int = 2**22):
        # Small chunks are gathered into a block until it has both these sizes. With fewer rows, a
        # factor could pass for an identifier. Smaller blocks would repeat fixed costs more often.
        self._data, self.least_rows, self.least_entries = data, least_rows, least_entries
        self._rest: Iterator[Any] | None = None
        if hasattr(data, "scanner") or hasattr(data, "schema_arrow"):
            schema = data.schema if hasattr(data, "scanner") else data.schema_arrow
            first = schema.empty_table()
        else:
            if any(data is reader for reader in _unfinished):
                raise InputError(
                    "An earlier call stopped part of the way through these chunks, so some rows "
                    "are gone. Open the reader again."
                )
            chunks = iter(data.to_batches() if _is_arrow_source(data) else data)
            if isinstance(data, Iterator):
                _unfinished.append(data)
            try:
                first = next(chunks)
            except StopIteration:
                raise DataError(
                    "The data has no chunks. A reader or generator can be read only once: open it "
                    "again."
                ) from None
            self._rest = itertools.chain([first], chunks)
        self.from_arrow = hasattr(first, "num_rows")
        self.header = _table(first, 1).frame[:0].copy()

    def tables(self, columns: Sequence[str]) -> Iterator[tuple[int, Table]]:
        """Yield each chunk's number from 1, and a table with at least these of its columns."""
        data, chunks, self._rest = self._data, self._rest, None
        if chunks is None and hasattr(data, "scanner"):
            # With threads, Arrow reads ahead of a slower consumer without bound.
            chunks = data.to_batches(
                columns=columns, batch_readahead=1, fragment_readahead=1, use_threads=False
            )
        elif chunks is None:
            # A Parquet file's reader holds on to every row group that it has read.
            chunks = itertools.chain.from_iterable(
                data.iter_batches(columns=columns, row_groups=[group])
                for group in range(data.num_row_groups)
            )
        for number, chunk in enumerate(chunks, 1):
            yield number, _table(chunk, number)
        if isinstance(data, Iterator) and data in _unfinished:
            _unfinished.remove(data)


def _table(chunk: Any, number: int) -> Table:
    if not (is_frame(chunk) or isinstance(chunk, Mapping)):
        raise InputError(
            "data must be a pandas DataFrame, a Polars or Arrow table, or chunks that are such "
            f"tables; chunk {number:,} is of type {type(chunk).__name__}."
        )
    return Table(chunk)


def needs_rows(what: str, way_out: str = "Load the data, or a sample of it, as one frame.") -> Any:
    return InputError(f"{what} needs the rows, and data in chunks is read only once. {way_out}")


class DroppedCount:
    """This stands for the labels of dropped rows, of which only the number was kept."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<{self._count:,} dropped; data in chunks keeps no row labels>"

    def __iter__(self, *_: Any) -> Any:
        raise needs_rows("Listing dropped_rows", "len(dropped_rows) gives their number.")

    __getitem__ = tolist = __iter__
