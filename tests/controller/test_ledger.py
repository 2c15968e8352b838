from pathlib import Path

import pytest

from memslope.kube.controller.ledger import EvictionStage, LedgerError, parse_entries
from tests.support.cases import restart

VERSION_1 = Path(__file__).with_name("ledger-v1.json").read_text()


def test_version_1_stays_readable():
    assert parse_entries(VERSION_1) == (restart(60, stage=EvictionStage.EVICTED),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VERSION_1[:-20], "damaged"),
        ("[]", "damaged"),
        (VERSION_1.replace("1799999940.0", '"noon"'), "damaged"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "later memslope"),
    ],
)
def test_what_cannot_be_read_is_not_taken_for_empty(text, cause):
    with pytest.raises(LedgerError, match=cause):
        parse_entries(text)
