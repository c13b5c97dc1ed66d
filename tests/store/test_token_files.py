"""The file that keeps an episode's token ids."""

from array import array

import pytest
from hypothesis import strategies as st

from pytest_abgate.records import TurnTokens
from pytest_abgate.store.journal import decode_tokens, encode_tokens
from tests.support.seeded import given

IDS = st.lists(st.sampled_from([0, 1, 200_000, 2**32 - 1]), max_size=6).map(lambda ids: array("I", ids))
TURNS = st.builds(TurnTokens, IDS, IDS, st.sampled_from([None, {}, {"top_p": 0.9}]), st.dates())


@given(st.lists(st.none() | TURNS, max_size=5))
def test_every_turn_comes_back_as_it_was(turns):
    assert decode_tokens(encode_tokens(turns)) == turns


def test_a_file_that_is_cut_short_is_damaged_and_not_shorter():
    data = encode_tokens([TurnTokens(array("I", range(500)), array("I", [1]))] * 3)

    with pytest.raises(ValueError, match="ended before"):
        decode_tokens(data[:-20])
