"""Writing Parquet.

A write goes through these modules in order:

    file_writer    batches gathered into row groups; the page index and the footer
    shredding      the schema, and nested columns as leaves with definition and repetition levels
    values         a leaf's values in the plain or the dictionary encoding, and their bounds
    column_chunk   pages: cut, encoded, compressed and checksummed

`encoders` holds their kernels, and `thrift` spells the headers.
"""
