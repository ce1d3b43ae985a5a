"""Lowering the size thresholds, so that small inputs take the code paths of large ones."""

from contextlib import contextmanager

from tabular.thresholds import Thresholds, thresholds

SMALL = {
    "progress_delay_seconds": 0,
    "least_task_work": 64,
    "least_pooled_bytes": 256,
    "huge_page_bytes": 1000,
    "dictionary_call_rows": 300,
    "arrow_least_bulk_checked_rows": 0,
    "concat_least_parallel_bytes": 0,
    "take_least_uncached_bytes": 0,
    "format_least_fused_rows": 0,
    "cast_least_simd_rows": 0,
    "tile_work": 1 << 15,
    "nearest_block_elements": 1000,
    "eager_least_optimised_rows": 0,
    "aggregate_pushdown_least_rows": 0,
    "semi_join_least_rows": 0,
    "conjunct_order_least_rows": 0,
    "distinct_least_streamed_rows": 20,
    "plan_least_encoded_rows": 0,
    "block_rows": 7,
    "python_block_rows": 50,
    "python_block_bytes": 2000,
    "function_batch_rows": 11,
    "least_morsel_rows": 16,
    "most_morsel_rows": 300,
    "aggregate_table_bytes": 1,
    "aggregate_arena_bytes": 1,
    "aggregate_run_bytes": 1,
    "aggregate_partition_bytes": 512,
    "aggregate_merge_task_bytes": 4096,
    "aggregate_least_compacted_bytes": 1,
    "quantile_least_sampled_rows": 20,
    "join_least_encoded_rows": 0,
    "join_least_ranked_rows": 0,
    "join_least_range_rows": 0,
    "sort_few_rows": -1,
    "sort_least_parallel_rows": 64,
    "sort_most_streamed_rows": 40,
    "window_share_rows": 23,
    "shrink_buffer_bytes": 2000,
    "spill_least_buffer_bytes": 16_000,
    "spill_least_partitions": 6,
    "stream_chunk_bytes": 1000,
    "preview_bytes": 1 << 21,
    "worker_split_bytes": (150, 150),
    "most_kept_copy_bytes": 100,
    "store_gap_bytes": 5,
    "store_request_bytes": 2000,
    "text_write_rows": 9,
    "writeback_bytes": 5000,
    "read_least_encoded_rows": 16,
    "read_least_sample_rows": 4,
    "blob_morsel_bytes": 700,
    "csv_split_bytes": 300,
    "csv_read_ahead_bytes": 8,
    "csv_long_buffer_bytes": 1500,
    "csv_least_simd_scan_bytes": 0,
    "csv_least_simd_convert_bytes": 0,
    "csv_sample_bytes": (400, 400),
    "csv_least_joined_files": 2,
    "csv_most_joined_bytes": 5000,
    "json_split_bytes": 500,
    "json_read_ahead_bytes": 8,
    "json_sample_bytes": 300,
    "tfrecord_split_bytes": 700,
    "tfrecord_read_ahead_bytes": 40,
    "tfrecord_sample_records": 5,
    "tfrecord_batch_bytes": 1000,
    "tfrecord_write_bytes": 2000,
    "arrow_morsel_bytes": 2000,
    "arrow_morsel_rows": 13,
    "arrow_least_ranged_bytes": 0,
    "arrow_whole_batch_bytes": 5000,
    "arrow_write_batch_bytes": 10_000,
    "parquet_whole_group_bytes": 10_000,
    "parquet_least_native_values": 0,
    "parquet_window_bytes": 600,
    "parquet_least_part_rows": 40,
    "parquet_least_limited_rows": 4,
    "parquet_most_fetched_bytes": 5000,
    "parquet_least_indexed_rows": 0,
    "parquet_array_bytes": 5000,
    "parquet_write_group_rows": 150,
    "parquet_write_group_bytes": 20_000,
    "parquet_write_page_rows": 45,
    "parquet_write_page_bytes": 300,
    "parquet_write_least_encoded_values": 4,
    "parquet_write_least_sampled_values": 20,
    "parquet_write_most_entries": 30,
    "parquet_write_dictionary_bytes": 3000,
    "hdf5_record_block_bytes": 1000,
    "hdf5_task_bytes": 200,
    "hdf5_least_direct_bytes": 1,
    "hdf5_least_direct_chunk_bytes": 1,
    "hdf5_least_heap_rows": 1,
    "hdf5_pandas_index_rows": 7,
    "hdf5_flush_bytes": 1,
    "hdf5_most_flush_bytes": 50_000,
    "hdf5_chunk_bytes": 2000,
    "labelled_slab_bytes": 20_000,
    "labelled_gap_bytes": 16,
    "labelled_chunk_bytes": 500,
    "tensor_morsel_bytes": 5000,
    "tensor_read_bytes": 1000,
    "tensor_write_bytes": 5000,
    "tensor_statistics_elements": 100,
    "npz_inflate_bytes": 1000,
    "onnx_protobuf_bytes": 10_000,
    "onnx_export_inline_bytes": 100,
    "repl_result_bytes": 1000,
    "plot_most_held_rows": 1 << 20,
    "plot_most_drawn_rows": 20_000,
    "plot_image_side": 1000,
    "summary_most_held_bytes": 1 << 27,
}
assert list(SMALL) == [name for name in vars(Thresholds) if not name.startswith("_")]


def small(*prefixes):
    """The small values of the thresholds whose names start so; with no prefix, of all."""
    return {name: size for name, size in SMALL.items() if name.startswith(prefixes or "")}


def set_thresholds(**sizes):
    """Changes thresholds until the test ends."""
    assert sizes.keys() <= SMALL.keys()
    vars(thresholds).update(sizes)


@contextmanager
def using_thresholds(**sizes):
    before = dict(vars(thresholds))
    set_thresholds(**sizes)
    try:
        yield
    finally:
        vars(thresholds).clear()
        vars(thresholds).update(before)
