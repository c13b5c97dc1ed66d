"""Cases for stop strings and end tokens, wherever they fall."""

from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.vocabulary import LONG_WORD
from pytest_abgate.suites.conformance.builtin.parts import with_a_call, with_a_text
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire.json_text import Json

_HALT: Json = {"stop": ["HALT"]}


def cases(family: Family) -> list[Case]:
    return [
        with_a_text("stop-in-text", "Four.HALT and more", reasoning="Hm.", request=_HALT, every_cut=True),
        with_a_text("stop-at-the-start", "HALT and more", request=_HALT),
        with_a_text("stop-at-the-end", "Four apples.HALT", request={"stop": "HALT"}),
        with_a_text("stop-in-a-token", f"Four. {LONG_WORD} too", request={"stop": [LONG_WORD[5:9]]}),
        with_a_text("stop-across-tokens", f"{LONG_WORD} too", request={"stop": [f"{LONG_WORD[-3:]} t"]}),
        with_a_text("stop-non-ascii", "Four apples.終わり more", request={"stop": ["終わり"]}),
        with_a_text("stop-second-of-two", "Four END apples.HALT", request={"stop": ["HALT", "END"]}),
        with_a_text("stop-false-start", "HAHAL apples, HAL", request=_HALT),
        with_a_text("stop-in-reasoning", reasoning="Count.HALT and more", request=_HALT),
        with_a_text("stop-token", "Four apples! And more", request={"stop_token_ids": ["!"]}),
        with_a_call("stop-before-a-call", text="Let me look.HALT", request=_HALT),
        with_a_call("stop-never-comes", request=_HALT),
        with_a_call("stop-in-an-argument", request={"stop": ["W-1"]}, open=True),
        with_a_text("other-end-after-text", other_end=True),
        with_a_call("other-end-after-call", other_end=True),
        with_a_text("end-in-reasoning", "", closes_think=False),
    ]
