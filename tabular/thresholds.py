"""Size thresholds: where work is divided, or takes another code path.

No result depends on them. They are read at each use, so tests can lower them and send a few rows
down the paths of many. A size that a format or a kernel fixes stays beside its code.
"""


class Thresholds:
    progress_delay_seconds = 1.0

    # Columns and threads
    # Work on fewer elements than this is over before another thread would wake.
    least_task_work = 1 << 16
    least_pooled_bytes = 1 << 17
    # The system backs an array of this size with huge pages, which are far cheaper to touch.
    huge_page_bytes = 1 << 22
    # After so many rows, a dictionary judges afresh whether most strings are new.
    dictionary_call_rows = 1 << 16
    arrow_least_bulk_checked_rows = 1000
    # Below this, handing the copies to other threads costs more than making them.
    concat_least_parallel_bytes = 1 << 22
    # Results larger than this would have left the cache before anything read them.
    take_least_uncached_bytes = 1 << 25
    # Compiling the loop that also writes numbers repays itself only over many rows.
    format_least_fused_rows = 1 << 12
    # Fewer strings are cast to numbers before the SIMD parsers would have compiled.
    cast_least_simd_rows = 1 << 13
    # The work of one call, in multiply-adds by BLAS: a few tenths of a second on one core.
    tile_work = 1 << 32
    nearest_block_elements = 1 << 20

    # The optimiser
    # One verb on fewer rows is over before any rewrite would have repaid itself.
    eager_least_optimised_rows = 1 << 14
    aggregate_pushdown_least_rows = 50_000
    semi_join_least_rows = 50_000
    conjunct_order_least_rows = 50_000
    distinct_least_streamed_rows = 50_000
    plan_least_encoded_rows = 1 << 16

    # The operators
    # A block's vectors stay in the cache from one step of a pipeline to the next.
    block_rows = 1 << 11
    # Where a step runs in Python, its cost for each block counts for more than the cache.
    python_block_rows = 1 << 16
    python_block_bytes = 1 << 23
    # A user's function may be slow, and should still be spread over the threads.
    function_batch_rows = 1 << 13
    # Fewer rows of a batch in memory are done before another thread has its registers.
    least_morsel_rows = 1 << 15
    most_morsel_rows = 1 << 19
    aggregate_table_bytes = 1 << 24
    aggregate_arena_bytes = 1 << 20
    aggregate_run_bytes = 1 << 24
    aggregate_partition_bytes = 1 << 17
    aggregate_merge_task_bytes = 1 << 22
    aggregate_least_compacted_bytes = 1 << 28
    quantile_least_sampled_rows = 1 << 16
    join_least_encoded_rows = 1024
    join_least_ranked_rows = 1024
    # With fewer left rows, or right rows of one key, trying each pair beats a search by range.
    join_least_range_rows = 64
    # So few rows are sorted sooner than the kernels are called, let alone compiled.
    sort_few_rows = 256
    sort_least_parallel_rows = 1 << 17
    # A top-N of more rows than this sorts each morsel, and may spill.
    sort_most_streamed_rows = 1 << 15
    # A thread takes the frames of this many rows at a time.
    window_share_rows = 1 << 17
    # An operator that needs only a few of its rows drops the rest after so many bytes.
    shrink_buffer_bytes = 1 << 26
    spill_least_buffer_bytes = 1 << 17
    spill_least_partitions = 16

    # Files
    stream_chunk_bytes = 1 << 20
    preview_bytes = 16 << 20
    # The least and the most bytes in a range.
    worker_split_bytes = 1 << 23, 1 << 27
    # Shards whose temporary copies take at most this in all are copied once, and the copies kept.
    most_kept_copy_bytes = 5 << 29
    # Fetching a gap of this size takes less time than another request.
    store_gap_bytes = 1 << 16
    store_request_bytes = 8 << 20
    # CSV and JSON are formatted in runs of this many rows.
    text_write_rows = 1 << 16
    writeback_bytes = 1 << 23
    # With fewer rows than this, a dictionary saves less than it costs to set up.
    read_least_encoded_rows = 4096
    read_least_sample_rows = 32
    # A morsel of whole files, tar members or lines.
    blob_morsel_bytes = 4 << 20

    # CSV
    # Each split costs some Python. With its read-ahead, this fills a workspace's buffer.
    csv_split_bytes = (1 << 23) - (1 << 16)
    # How far past its range a chunk is read at first, to finish its last record.
    csv_read_ahead_bytes = 1 << 13
    # Only a long record needs a larger buffer, whose cells are counted to size their index.
    csv_long_buffer_bytes = 1 << 24
    # A smaller chunk is not worth compiling the SIMD scanner for.
    csv_least_simd_scan_bytes = 1 << 17
    # A smaller file is read before the SIMD parsers would have compiled.
    csv_least_simd_convert_bytes = 1 << 20
    # The least and the most bytes from which types are guessed.
    csv_sample_bytes = 1 << 18, 1 << 21
    # Joining files takes two sniffs and a pass over each, and spares each some milliseconds.
    csv_least_joined_files = 8
    csv_most_joined_bytes = 1 << 21

    # JSON
    # A split is this long, unless shorter ones are needed to give every thread a few. Each costs
    # about a millisecond under the GIL, and some five times its size in buffers.
    json_split_bytes = 1 << 22
    # How far past its stop a chunk reads at first, for the sake of its last record.
    json_read_ahead_bytes = 1 << 15
    # If `schema=` names every key in this much of each file, it is taken to be complete.
    json_sample_bytes = 1 << 20

    # TFRecord
    # A block holds the records that start within this many bytes.
    tfrecord_split_bytes = 7 << 19
    tfrecord_read_ahead_bytes = 1 << 12
    # `schema=` counts as complete if it names just the features of this many records at the start.
    tfrecord_sample_records = 1000
    # A sparse block can be far larger as columns than as records. It is then read in parts.
    tfrecord_batch_bytes = 1 << 24
    # Each kernel call takes about this much of a batch. Every value brings a name and headers.
    tfrecord_write_bytes = 1 << 23

    # Arrow and Parquet
    # How much of the decoded data a morsel should hold.
    arrow_morsel_bytes = 8 << 20
    arrow_morsel_rows = 1 << 20
    # For smaller columns, a read for each buffer costs more than pyarrow's one for the batch.
    arrow_least_ranged_bytes = 1 << 14
    # A scan decodes no larger batch whole, if its types can be read by ranges.
    arrow_whole_batch_bytes = 48 << 20
    arrow_write_batch_bytes = 64 << 20
    # A larger row group is decoded a part at a time.
    parquet_whole_group_bytes = 24 << 20
    # For fewer rows, pyarrow is done before the decoders would have been loaded.
    parquet_least_native_values = 1 << 15
    # A column is read so many bytes at a time, or a page if that is more.
    parquet_window_bytes = 2 << 20
    # A row group is not cut into smaller morsels than this.
    parquet_least_part_rows = 1 << 17
    parquet_least_limited_rows = 1 << 12
    parquet_most_fetched_bytes = 1 << 27
    # A smaller row group is decoded in about the time that it takes to read its page index.
    parquet_least_indexed_rows = 1 << 14
    # pyarrow cannot split a nested array whose 32-bit offsets overflow.
    parquet_array_bytes = 1 << 28
    parquet_write_group_rows = 1 << 20
    parquet_write_group_bytes = 48 << 20
    parquet_write_page_rows = 1 << 16
    parquet_write_page_bytes = 1 << 20
    # Fewer values are written plain before a kernel would have been loaded.
    parquet_write_least_encoded_values = 128
    parquet_write_least_sampled_values = 1 << 14
    parquet_write_most_entries = 1 << 18
    parquet_write_dictionary_bytes = 1 << 23

    # HDF5 and files of tensors
    # Records are split into their fields while they are still in the processor's cache.
    hdf5_record_block_bytes = 1 << 19
    hdf5_task_bytes = 2 << 20
    # Below these, the library is as quick, and no kernel need be compiled.
    hdf5_least_direct_bytes = 1 << 20
    hdf5_least_direct_chunk_bytes = 256 << 10
    hdf5_least_heap_rows = 10_000
    hdf5_pandas_index_rows = 1 << 20
    # Batches are gathered up to this size, so that a small table needs no chunks.
    hdf5_flush_bytes = 16 << 20
    hdf5_most_flush_bytes = 64 << 20
    hdf5_chunk_bytes = 1 << 20
    # The most that is read at once from netCDF or Zarr, to take in whole chunks.
    labelled_slab_bytes = 128 << 20
    labelled_gap_bytes = 1 << 16
    labelled_chunk_bytes = 4 << 20
    tensor_morsel_bytes = 8 << 20
    tensor_read_bytes = 4 << 20
    tensor_write_bytes = 8 << 20
    tensor_statistics_elements = 1 << 16
    npz_inflate_bytes = 4 << 20
    # A protobuf must be smaller than 2 GiB.
    onnx_protobuf_bytes = (1 << 31) - 1
    # A protobuf must be smaller than 2 GiB, so weights that come near that go in a side file.
    onnx_export_inline_bytes = 2**31 - 2**26
    # A result that streams past this is left as a query, and only its start is shown.
    repl_result_bytes = 1 << 30
    # A plot's rows are held for its passes up to the first, and drawn one by one up to the second.
    plot_most_held_rows = 1 << 20
    plot_most_drawn_rows = 20_000
    plot_image_side = 1000
    # A summary holds its rows, or else one column at a time, up to this size.
    summary_most_held_bytes = 1 << 27


thresholds = Thresholds()
