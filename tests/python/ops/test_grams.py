"""TfIdfVectorizer on integers."""

import numpy as np
import pytest

import snugrt
from net import table
from support import check_node, load, node_model, random

VOCABULARY = {
    "pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 1],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [3, 0, 4, 1, 2],
    "weights": [0.5, 1.5, 2.0, 3.0, 7.0],
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
    "mode": "TFIDF",
}


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@table("changes", {"all": {}, "pairs": {"min_gram_length": 2, "max_gram_length": 2}})
def test_counts_and_weights(runtime, mode, changes):
    for shape, dtype in [((40,), np.int32), ((3, 9), np.int64), ((2, 1), np.int64)]:
        tokens = random(*shape, dtype=dtype) % 3
        check_node(runtime, "TfIdfVectorizer", [tokens], **VOCABULARY | changes | {"mode": mode})


@table(
    "changes, words",
    {
        "past_the_pool": ({"ngram_counts": [0, 2, 60]}, "does not divide the pool"),
        "few_indexes": ({"ngram_indexes": [0]}, "has 1 items, but the pool 5"),
        "negative_index": ({"ngram_indexes": [0, 1, 2, 3, -1]}, "out of range"),
        "few_weights": ({"weights": [1.0]}, "weights has 1 items"),
        "mode": ({"mode": "BM25"}, "mode must be"),
        "strings": ({"pool_strings": ["a"]}, "strings is not supported"),
    },
)
def test_vocabularies_that_are_wrong(cpu_runtime, changes, words):
    model, _ = node_model("TfIdfVectorizer", [np.int64([1])], **VOCABULARY | changes)
    with pytest.raises(snugrt.Error, match=words):
        load(cpu_runtime, model)
