"""Reading Examples: `tabular` infers the schema, and tf.data is given it."""

from tests.benchmarks.tfrecord_cases import read_cases


def cases(settings):
    yield from read_cases(settings)
