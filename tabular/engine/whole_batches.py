"""Operator-at-a-time execution, for an eager verb that has little to do in the host's memory.

There, setting up a pipeline costs more than running it. So each node hands its whole input to its
operator's form for a batch. A node that has no such form goes to the executor, with its inputs.
"""

from __future__ import annotations

from collections.abc import Iterable

from tabular.column import Batch, Column, DictionaryColumn, FixedColumn
from tabular.column.dictionary import encode
from tabular.column.ordinals import ordinal_range
from tabular.column.take import true_rows
from tabular.column.types import is_text
from tabular.devices import CPU
from tabular.dtypes import DataType, DType
from tabular.engine import execute
from tabular.engine.device.residency import batch_device
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators.hash_aggregate.aggregation import BatchAggregation, code_range
from tabular.engine.operators.hash_aggregate.materialised import MOST_IN_A_LOOP
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.physical.pipelines import has_word_keys
from tabular.engine.pipeline.expression_executor import evaluate, true_flags
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.optimiser.rewrite import calls_user
from tabular.plan.terms import Ref, Term, columns_of
from tabular.thresholds import thresholds


def suits(verb: nodes.Plan) -> bool:
    """Whether `collect` suits a plan, which is then not worth optimising either."""
    rows, pending = 0, [verb]
    while pending:
        if isinstance(node := pending.pop(), nodes.Source):
            if batch_device(node.batch) not in (CPU, None):
                return False
            rows += node.batch.length
        elif calls_user(node) or (
            len(inputs := node.inputs) != 1
            and (not inputs or node.depth > 3 or getattr(node, "condition", None))
        ):  # the optimiser sees that it runs once
            return False
        else:
            pending += inputs
    if rows < thresholds.eager_least_optimised_rows:
        return verb.depth <= nodes.SHALLOW
    return _is_one_pass(verb) or _filters_one_column(verb)


def _is_one_pass(verb: nodes.Plan) -> bool:
    """Whether it picks columns, numbers the rows or totals columns: there is nothing to fuse."""
    if not isinstance(verb, nodes.Project) or not _are_columns(verb.terms.values()):
        return False
    match verb.input:
        case nodes.Windows(input=nodes.Source()) as node:
            return node.only_counts_rows
        case nodes.Aggregate(input=nodes.Source()) as node if not node.keys and _are_plain(node):
            return _are_columns(x for reduce in node.aggregates.values() for x in reduce.children)
    return isinstance(verb.input, nodes.Source)


def _filters_one_column(verb: nodes.Plan) -> bool:
    """Whether it gives one column of numbers where a column passes one plain test."""
    if len(verb.schema) != 1 or not _is_word(*verb.schema.values()):
        return False
    while isinstance(verb, nodes.Project) and _are_columns(verb.terms.values()):
        verb = verb.input
    if not isinstance(verb, nodes.Filter) or not _only_picks(verb.input):
        return False
    test, schema = verb.condition, verb.input.schema
    return test.depth <= 2 and not test.can_fail and all(_is_word(schema[x]) for x in test.columns)


def _is_word(kind: DataType) -> bool:
    return isinstance(kind, DType) and not kind.is_complex


def _are_columns(terms: Iterable[Term]) -> bool:
    return set(map(type, terms)) <= {Ref}


def _are_plain(node: nodes.Aggregate) -> bool:
    reduces = node.aggregates.values()
    return 0 < len(reduces) <= MOST_IN_A_LOOP and all(reduce.accumulator for reduce in reduces)


def collect(node: nodes.Plan) -> Batch:
    result = None
    if isinstance(node, nodes.Source):
        return node.batch
    if isinstance(node, nodes.Project):
        if isinstance(node.input, nodes.Filter) and not node.input.condition.can_fail:
            batch = _filter(node.input, columns_of(node.terms.values()))
        else:
            batch = collect(node.input)
        columns = evaluate([*node.terms.values()], batch)
        return Batch(dict(zip(node.terms, columns, strict=True)), batch.length)
    # In a pipeline, the cheap parts of a condition keep rows from a part that can fail.
    if isinstance(node, nodes.Filter) and not node.condition.can_fail:
        return _filter(node, node.schema)
    if isinstance(node, nodes.Sort):
        return sort_batch(collect(node.input), node.keys, node.limit)
    if isinstance(node, nodes.Windows):
        from tabular.engine.operators.window.window_functions import add_windows

        return add_windows(collect(node.input), node.windows)
    if isinstance(node, nodes.Aggregate) and isinstance(node.input, nodes.Source):
        result = _aggregate(node, node.input.batch)
    elif isinstance(node, nodes.Join):
        result = _look_up(node)
    return execute.collect(node, optimise=False) if result is None else result


def _filter(node: nodes.Filter, wanted: Iterable[str]) -> Batch:
    batch = collect(node.input)
    mask, kept = true_flags(*evaluate([node.condition], batch)), batch.select(wanted)
    if len(kept.columns) == 1 and batch.length >= thresholds.eager_least_optimised_rows:
        from tabular.engine.operators.compress import compress

        [(name, column)] = kept.columns.items()
        if _is_word(column.type):
            return Batch({name: compress(column, mask)})
    return kept.take(true_rows(mask))


def _aggregate(node: nodes.Aggregate, batch: Batch) -> Batch | None:
    """For plain aggregates by columns of integers or text."""
    if node.maintain_order or not batch.length or not _are_plain(node):
        return None
    keys, texts, inputs = [], {}, dict(batch.columns)
    for name, key in node.keys.items():
        if not isinstance(key, Ref):
            return None
        column = batch[key.name]
        if is_text(key.type):
            encoded = encode(column)
            texts[name], column = encoded.dictionary, numbers(encoded.codes.numpy(), column.valid)
            key = Ref(column.type, unused_name("codes", inputs))
            inputs[key.name] = column
            keys.append((key, code_range(len(encoded.dictionary))))
        elif isinstance(column, FixedColumn) and getattr(key.type, "is_integer", False):
            keys.append((key, ordinal_range(column)))
        else:
            return None
    aggregation = BatchAggregation(Batch(inputs, batch.length), [*node.aggregates.values()], keys)
    columns: dict[str, Column] = dict(zip(node.schema, aggregation.run(), strict=True))
    for name, dictionary in texts.items():
        codes = columns[name]
        assert isinstance(codes, FixedColumn)
        columns[name] = DictionaryColumn(codes.values, dictionary, codes.validity)
    return Batch(columns)


def _look_up(node: nodes.Join) -> Batch | None:
    """For a join in which a left row gives at most one row."""
    from tabular.engine.operators.hash_join.join_hash_table import JoinHashTable

    if node.kind in ("full", "mark") or not (node.left_keys and has_word_keys(node)):
        return None
    # The executor may have to start again, and nothing is to be computed twice.
    if not all(map(_only_picks, node.inputs)) or not _are_columns(node.right_keys):
        return None
    left, right = collect(node.left), collect(node.right)
    keys = evaluate(node.right_keys, right)
    table = JoinHashTable(keys, right.length, node.nulls_equal, left.length)
    if not right.length or (node.kind in ("inner", "left") and not table.is_unique):
        return None
    rows = table.probe(evaluate(node.left_keys, left), left.length)
    if node.kind != "left":
        kept = true_rows(rows < 0 if node.kind == "anti" else rows >= 0)
        if len(kept) < len(rows):
            left, rows = left.take(kept), rows[kept]
    if node.kind in ("semi", "anti"):
        return left
    return Batch(left.columns | right.take(rows, node.kind == "left").columns, left.length)


def _only_picks(node: nodes.Plan) -> bool:
    if isinstance(node, nodes.Project) and _are_columns(node.terms.values()):
        node = node.input
    return isinstance(node, nodes.Source)
