"""Cases that follow each of a request's fields to the engine, and cases in the words of the other APIs."""

import json
from typing import Any

from pytest_abgate.json_text import Json
from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin_cases import call_and_results, with_a_call, with_a_text
from pytest_abgate.suites.conformance.case import CUE, Case
from pytest_abgate.wire import chat_requests as chat

_WARM: Json = {"temperature": 0.7}
_SAMPLING: Json = {
    "top_p": 0.8,
    "top_k": 5,
    "min_p": 0.1,
    "seed": 7,
    "frequency_penalty": 0.5,
    "presence_penalty": 0.5,
    "repetition_penalty": 1.1,
    "logit_bias": {"65": 2},
    "max_tokens": 900,
    "bad_words": ["plum"],
    "allowed_token_ids": [65, 66],
}
_REGEX, _EBNF, _CHOICE = "(pear|plum)", 'root ::= "pear" | "plum"', ["pear", "plum"]
_SCHEMA: Json = {"type": "object", "properties": {"fruit": {"enum": _CHOICE}}, "required": ["fruit"]}
_TAGS: Json = {"type": "or", "elements": [{"type": "const_string", "value": each} for each in _CHOICE]}
_GRAMMARS: dict[str, Json] = {
    "regex": {"regex": _REGEX},
    "ebnf": {"ebnf": _EBNF},
    "guided-choice": {"guided_choice": _CHOICE},
    "guided-regex": {"guided_regex": _REGEX},
    "guided-grammar": {"guided_grammar": _EBNF},
    "guided-json": {"guided_json": _SCHEMA},
    "structured-choice": {"structured_outputs": {"choice": _CHOICE}},
    "structured-regex": {"structured_outputs": {"regex": _REGEX}},
    "structured-grammar": {"structured_outputs": {"grammar": _EBNF}},
    "structured-json": {"structured_outputs": {"json": _SCHEMA}},
    "structural-tag": {"response_format": {"type": "structural_tag", "format": _TAGS}},
}
_EDGES: dict[str, Json] = {
    "hottest": {"temperature": 2},
    "nearly-cold": {"temperature": 0.001},
    "top-p-zero": _WARM | {"top_p": 0},
    "top-k-zero": _WARM | {"top_k": 0},
    "top-k-minus-one": _WARM | {"top_k": -1},
    "top-k-over-the-vocabulary": _WARM | {"top_k": 10**7},
    "min-p-one": _WARM | {"min_p": 1},
    "lowest-penalties": {"frequency_penalty": -2, "presence_penalty": -2},
    "no-repetition": {"repetition_penalty": 0},
    "negative-seed": _WARM | {"seed": -1},
    "largest-seed": _WARM | {"seed": 2**63 - 1},
    "limit-zero": {"max_tokens": 0},
    "limit-one": {"max_tokens": 1},
    "limit-over-the-context": {"max_tokens": 10**9},
    "most-top-logprobs": {"logprobs": True, "top_logprobs": 20},
    "bias-of-no-token": {"logit_bias": {"99999999": 100}},
    "empty-stop-string": {"stop": [""]},
    "minimum-over-the-limit": {"min_tokens": 20, "max_tokens": 10},
    "two-limits": {"max_tokens": 900, "max_completion_tokens": 800},
    "top-logprobs-alone": {"top_logprobs": 2},
    "two-cold-choices": {"n": 2},
    "options-of-no-stream": {"stream_options": {"include_usage": True}},
    "choice-without-tools": chat.tool_choice("auto"),
    "two-grammars": {"regex": _REGEX, "guided_regex": _REGEX, "response_format": {"type": "json_object"}},
}


def _one_field(name: str, request: Json, **more: Any) -> Case:
    return with_a_text(name.replace("_", "-"), request=request, may_refuse=True, chunks=(), **more)


def sampling(family: Family) -> list[Case]:
    """Cases for the sampling fields that any of our stacks documents. Each has to reach the engine, or be refused."""
    to_the_limit = {"usage.completion_tokens": 200}
    return [
        *(_one_field(f"field-{name}", _WARM | {name: value}) for name, value in _SAMPLING.items()),
        _one_field("field-min-tokens", {"min_tokens": 200, "max_tokens": 200}, fields=to_the_limit),
        _one_field("field-ignore-eos", {"ignore_eos": True, "max_tokens": 200}, fields=to_the_limit),
    ]


def grammars(family: Family) -> list[Case]:
    """Cases for each stack's own ways of asking for a grammar. Each has to be in force, or be refused."""
    return [
        _one_field(f"grammar-{name}", request, text='{"fruit": "pear"}' if name.endswith("json") else "pear")
        for name, request in _GRAMMARS.items()
    ]


def edges(family: Family) -> list[Case]:
    """Cases for the ends of each field's range, and for fields that make no sense together. None may give a 5xx."""
    return [
        with_a_text(name, request=request, status=(200, "4xx"), open=True, chunks=())
        for name, request in _EDGES.items()
    ]


def native(family: Family) -> list[Case]:
    """Cases in the shapes that only one API has. Each has to give the prompt that its keys give through chat."""
    return [*_of_responses(), *_of_messages(), *_of_completions()]


def _of_responses() -> list[Case]:
    asking, result = call_and_results()
    question, rule = {"role": "user", "content": CUE}, {"role": "system", "content": "You are a helpful assistant."}
    call = {"type": "function_call", "call_id": result["tool_call_id"], **asking["tool_calls"][0]["function"]}
    output = {"type": "function_call_output", "call_id": result["tool_call_id"], "output": result["content"]}
    talk = (chat.message("assistant", "Which?"), chat.message("user", "W-1"))
    cases: dict[str, Json] = {
        "input-as-text": {"body": {"input": CUE}},
        "input-as-parts": {"body": {"input": [{"role": "user", "content": [{"type": "input_text", "text": CUE}]}]}},
        "system-as-an-item": {"body": {"instructions": None, "input": [rule, question]}},
        "items-without-types": {"history": talk, "body": {"input": [question, *talk]}},
        "call-as-it-came-back": {
            "history": (asking, result),
            "body": {"input": [question, call | {"id": "fc_1", "status": "completed"}, output]},
        },
        "fields-of-its-own": {"body": {"metadata": {"team": "a"}, "truncation": "disabled", "include": []}},
    }
    return [with_a_call(name, api="responses", **keys) for name, keys in cases.items()]


def _of_messages() -> list[Case]:
    asking, result = call_and_results()
    cached, function = {"cache_control": {"type": "ephemeral"}}, asking["tool_calls"][0]["function"]
    use = {"type": "tool_use", "id": result["tool_call_id"], "name": function["name"]}
    use["input"] = json.loads(function["arguments"])
    answer = {"type": "tool_result", "tool_use_id": result["tool_call_id"], "is_error": False}
    answer["content"] = [{"type": "text", "text": result["content"]}]
    turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer | cached]}]
    cases: dict[str, Json] = {
        "system-as-blocks": {"body": {"system": [{"type": "text", "text": "You are a helpful assistant."} | cached]}},
        "question-as-a-block": {
            "body": {"messages": [{"role": "user", "content": [{"type": "text", "text": CUE} | cached]}]}
        },
        "result-as-blocks": {
            "history": (asking, result),
            "body": {"messages": [{"role": "user", "content": CUE}, *turns]},
        },
        "user-in-metadata": {"body": {"metadata": {"user_id": "ada"}}},
    }
    return [with_a_call(name, api="messages", **keys) for name, keys in cases.items()]


def _of_completions() -> list[Case]:
    cases: dict[str, Json] = {
        "plain-text": {},
        "unparsed-text": {"text": 'naïve 日本語 🙂 {"name": "go"} <b>'},
        "prompt-in-a-list": {"body": {"prompt": [CUE]}, "may_refuse": True},
        "stop-string": {"text": "Four.HALT and more", "request": {"stop": ["HALT"]}},
        "cut-text": {"request": {"max_tokens": 2}, "open": True, "fields": {"choices.0.finish_reason": "length"}},
        "two-texts": {"request": _WARM | {"n": 2}, "may_refuse": True},
        "scored-text": {"request": {"logprobs": True, "top_logprobs": 2}, "may_refuse": True},
        "sampled-text": {"request": _WARM | {"top_p": 0.8, "top_k": 5, "seed": 7}, "may_refuse": True},
        "echo": {"body": {"echo": True}, "open": True, "may_refuse": True},
    }
    made = []
    for name, keys in cases.items():
        text = keys.pop("text", "Four apples.")
        made.append(Case(name=name, api="completions", opening=(), text=text, output=text, **keys))
    return made
