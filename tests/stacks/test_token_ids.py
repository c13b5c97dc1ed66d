"""Asking vLLM and SGLang for a turn's ids leaves no trace in what the harness gets."""

import json

from pytest_abgate.stacks.sglang import SglangIds
from pytest_abgate.stacks.vllm import VllmIds

BODY = b'{"model": "m", "messages": []}'


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def stream(*events):
    return b"".join(b"data: " + compact(each) + b"\n\n" for each in events) + b"data: [DONE]\n\n"


def vllm_reply(prompt, output, text="Hi"):
    return compact({"choices": [{"message": {"content": text}, "token_ids": output}], "prompt_token_ids": prompt})


def vllm_step(delta, ids):
    return {"choices": [{"delta": delta, "logprobs": None, "finish_reason": None, "token_ids": ids}]}


def test_vllm_s_ids_are_taken_out_of_a_whole_reply_and_a_model_s_text_stays_as_it_is():
    text, request = '"token_ids": [9, 9]', VllmIds(BODY)
    answer, tokens = request.take(vllm_reply([1, 2], [3], text))

    assert json.loads(request.body)["return_token_ids"] is True
    assert (list(tokens.prompt), list(tokens.output)) == ([1, 2], [3])
    assert answer == vllm_reply(None, None, text)


def test_vllm_s_steps_that_carry_only_ids_are_taken_out_of_a_stream():
    opening = {"choices": [], "prompt_token_ids": [1, 2]}
    answer, tokens = VllmIds(BODY).take(stream(opening, vllm_step({}, [3]), vllm_step({"content": "Hi"}, [4, 5])))

    assert list(tokens.output) == [3, 4, 5]
    assert answer == stream({"choices": [], "prompt_token_ids": None}, vllm_step({"content": "Hi"}, None))


def test_a_harness_that_asks_for_the_ids_itself_gets_them():
    answer, tokens = VllmIds(b'{"return_token_ids": true}').take(vllm_reply([1], [2]))

    assert (answer, list(tokens.output)) == (vllm_reply([1], [2]), [2])


def test_several_choices_have_no_one_output():
    assert VllmIds(b'{"n": 2}').take(vllm_reply([1], [2])) == (vllm_reply(None, None), None)


def test_sglang_s_ids_are_taken_out_of_a_reply_and_of_a_stream():
    said, ids = {"choices": [{"message": {"content": "Hi"}}]}, {"sglext": {"input_ids": [1, 2], "output_ids": [[3]]}}

    for given, plain in ((compact(said | ids), compact(said)), (stream(said, {"choices": []} | ids), stream(said))):
        answer, tokens = SglangIds(BODY).take(given)
        assert (answer, list(tokens.prompt), list(tokens.output)) == (plain, [1, 2], [3])


def test_an_engine_that_gives_no_ids_still_gives_its_answer():
    said = compact({"choices": [{"message": {"content": "Hi"}}]})

    assert VllmIds(BODY).take(said) == SglangIds(BODY).take(said) == (said, None)
