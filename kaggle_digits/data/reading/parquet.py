"""The Parquet reader, for a column per pixel or one list-valued column."""

import pyarrow as pa

from kaggle_digits.data.reading.base import RawData, ReadOptions, require_pixel_limit
from kaggle_digits.data.reading.columns import Columns
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.data.reading.tables import convert_table, find_pixel_columns
from kaggle_digits.errors import UserError
from kaggle_digits.progress import ProgressCallback


def read_parquet(file: DataFile, options: ReadOptions, report: ProgressCallback) -> RawData:
    from pyarrow import parquet

    with file.open_stream() as stream:
        try:
            opened = parquet.ParquetFile(stream)
            groups = map(opened.metadata.row_group, range(opened.num_row_groups))
            require_pixel_limit(
                file, sum(g.column(n).num_values for g in groups for n in range(g.num_columns))
            )
            table = opened.read()
        except pa.ArrowException as error:
            raise UserError(
                f"{file} is truncated, or is not Parquet ({error}). Save it again."
            ) from None
    # pandas stores an index of consecutive integers as metadata, and not as a column.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] and index["name"] not in table.column_names:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == table.num_rows:
                table = table.append_column(str(index["name"]), pa.array(ids))
    header = Columns(str(file), table.column_names)
    return convert_table(table, header, *find_pixel_columns(header, options), options)
