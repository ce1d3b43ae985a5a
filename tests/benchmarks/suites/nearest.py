"""The ten nearest of 100,000 embeddings of 384 float32, for 1 and 500 queries, beside faiss."""

import faiss
import numpy as np

import tabular as tb
from tabular.devices.pool import thread_count
from tests.benchmarks.harness import Case

WIDTH, K = 384, 10


def agree(ours, theirs):
    """faiss works in float32, so rows that nearly tie may change places."""
    assert np.mean(ours["row"].to_numpy() == theirs[1].ravel()) > 0.99


def cases(settings):
    random = np.random.default_rng(settings.seed)
    points = random.standard_normal((int(100_000 * settings.scale), WIDTH), np.float32)
    table = tb.Frame({"row": np.arange(len(points)), "vector": points})
    faiss.omp_set_num_threads(thread_count())
    for metric, kind in ("cosine", faiss.IndexFlatIP), ("euclidean", faiss.IndexFlatL2):
        # For the cosine, faiss is given unit vectors beforehand.
        lengths = np.linalg.norm(points, axis=1, keepdims=True) if metric == "cosine" else 1
        index = kind(WIDTH)
        index.add(points / lengths)
        for count in (1, 500):
            asked = random.standard_normal((count, WIDTH), np.float32)
            yield Case(
                f"{metric}, {count} {'query' if count == 1 else 'queries'}",
                lambda asked=asked, metric=metric: table.nearest("vector", asked, K, metric),
                {"faiss": lambda asked=asked, index=index: index.search(asked, K)},
                agree,
            )
