"""What the words in a bar's description, or in the names around it, say of its purpose."""

from __future__ import annotations

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


EPOCH = _set("epoch epochs ep")
TRAINING = EPOCH | _set("train training pretrain pretraining finetune finetuning tuning fit fitting loss backward")
TRAINING |= _set("step steps iter iters iteration iterations optimizer optimizing episode episodes")
EVALUATION = _set("val valid validate validating validation eval evaluate evaluating evaluation test testing sanity")
EVALUATION |= _set("predict predicting prediction inference infer sampling generate generating")
READING = _set("load loading preload preloading download downloading fetch fetching read reading")
LOADING = READING | _set("upload uploading compiling shard shards files fill filling prefill")
LOADING |= _set("map filter tokenize tokenizing preprocess preprocessing prepare preparing extract extracting")
LOADING |= _set("cache caching scan scanning index indexing build building convert converting resolving saving")
DATA_UNITS = _set("b ib kb mb gb kib mib gib byte bytes example examples file files shard shards row rows line lines")


def words_of(text: str) -> set[str]:
    """The words in lower case. The name of a metric, such as `val_loss`, counts as `loss`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower()
    return set(re.findall("[a-z]+", re.sub(r"(val|valid|validation|eval|test)[ _/.-]?(loss|acc|ppl)", "loss ", spaced)))
