from pathlib import Path

from tabular.dtypes import BY_NAME
from tests.tensorflow.environment import run_script


def test_tensorflow_gets_exact_dtypes():
    expected = {name: [name, [[1, 0], [0, 1]]] for name in BY_NAME}
    found = run_script("take_batches.py", Path(__file__).parents[2])
    assert found == {**expected, "string": ["string", ["é", ""]]}
