"""Parquet files and partitioned Parquet directories. Requires the ``parquet`` extra."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from irl_agents.io.labels import sort_naturally
from irl_envs.limits import check_limit


def read_parquet(path: Path) -> pd.DataFrame:
    """Return the table of a file or a directory. An integer column with nulls stays an integer column."""
    discovered_dataset = dataset.dataset(path, format="parquet", partitioning="hive")
    if not discovered_dataset.files:
        raise ValueError("the directory has no Parquet files")
    check_limit("The dataset", sum(Path(file).stat().st_size for file in discovered_dataset.files), "bytes")
    file_schema = next(discovered_dataset.get_fragments()).physical_schema
    # Partition keys are read as text, since type inference would turn the label 007 into 7.
    partition_schema = pa.schema(
        [(name, pa.string()) for name in discovered_dataset.schema.names if name not in file_schema.names]
    )
    table = dataset.dataset(
        list(sort_naturally(discovered_dataset.files)),  # part.2 precedes part.10
        format="parquet",
        partitioning=dataset.partitioning(partition_schema, flavor="hive"),
        partition_base_dir=path.as_posix(),
    ).to_table()
    frame = table.drop_columns(partition_schema.names).to_pandas(integer_object_nulls=True)
    return frame.assign(**{name: table[name].to_pylist() for name in partition_schema.names})
