"""Writes Parquet files into a folder, or under s3://BUCKET/PREFIX at AWS_ENDPOINT_URL.

Each line of input describes a file in JSON: its "path", its "columns" as [name, type, values],
and any "options" of pyarrow's writer. One with "text" instead is written as that.
"""

import json
import os
import sys
from decimal import Decimal

import pyarrow as pa
from pyarrow import fs, parquet


def column(kind, values):
    if kind == "decimal":
        return pa.array([value and Decimal(value) for value in values], pa.decimal128(38, 10))
    if kind == "hex_string":  # Text from its bytes, which need not be UTF-8.
        return pa.array([bytes.fromhex(value) for value in values], pa.binary()).view(pa.string())
    if kind == "list":
        return pa.array(values)
    return pa.array(values, pa.type_for_alias(kind))


def open_store(root):
    if not root.startswith("s3://"):
        return fs.LocalFileSystem(), root
    store = fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region=os.environ["AWS_REGION"],
        allow_bucket_creation=True,
    )
    return store, root.removeprefix("s3://")


def main():
    store, root = open_store(sys.argv[1])
    for line in sys.stdin:
        file = json.loads(line)
        contents = pa.BufferOutputStream()
        if "text" in file:
            contents.write(file["text"].encode())
        else:
            table = pa.table({name: column(kind, values) for name, kind, values in file["columns"]})
            parquet.write_table(table, contents, **file.get("options", {}))
        path = f"{root}/{file['path']}"
        store.create_dir(os.path.dirname(path))
        # S3 shows an object only once it is whole, and a folder must do the same.
        is_local = store.type_name == "local"
        staged = f"{root}/.staged" if is_local else path
        with store.open_output_stream(staged, compression=None) as stream:
            stream.write(contents.getvalue())
        if is_local:
            store.move(staged, path)


main()
