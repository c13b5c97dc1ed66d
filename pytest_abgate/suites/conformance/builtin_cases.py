"""Our own cases, one function for each group. None is written for one program: each follows from the model's text."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from pytest_abgate.json_text import Json
from pytest_abgate.records import Call
from pytest_abgate.scripted.family import TAG, Edits, Family, as_json
from pytest_abgate.scripted.vocabulary import LONG_WORD
from pytest_abgate.suites.conformance.case import Case, CaseCall, Tool
from pytest_abgate.wire import chat_requests as chat

_STRING: Json = {"type": "string"}
_LOOKUP = Tool(
    name="get_order", parameters={"type": "object", "properties": {"order_id": _STRING, "limit": {"type": "integer"}}}
)
_CALL = CaseCall(name="get_order", arguments={"order_id": "W-1", "limit": 2})
OTHER = Tool(name="get_order_items", parameters={"type": "object", "properties": {"order_id": _STRING}})
_SECOND = CaseCall(name="get_order_items", arguments={"order_id": "W-2"})

_TEXTS = {
    "digits": "12345",
    "leading-zeros": "0042",
    "true": "true",
    "null": "null",
    "quoted": '"hi"',
    "quotes": """she said "it's \\ fine\"""",
    "padded": "  two spaces  ",
    "newlines": "one\n\ntwo\r\n\tthree",
    "entities": "a &amp; b &lt;c&gt; & d",
    "unicode": "naïve 日本語 🙂",
    "html": '<b class="x">1 < 2</b>',
    "json-text": '{"a": [1, null]}',
    "empty": "",
}
_TYPED: dict[str, tuple[Json, Any]] = {
    "integer": ({"type": "integer"}, -7),
    "float": ({"type": "number"}, 0.25),
    "boolean": ({"type": "boolean"}, False),
    "none": ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, None),
    "digit-list": ({"type": "array", "items": _STRING}, ["0042", "7"]),
    "empty-list": ({"type": "array"}, []),
    "empty-object": ({"type": "object"}, {}),
    "nested": ({"type": "object"}, {"a": [{"b": [[], {}], "c": None}], "d": '}]"', "é": 1.5}),
}

_TEXT_SCHEMAS: dict[str, Callable[[str], Json]] = {
    "anyof": lambda text: {"anyOf": [_STRING, {"type": "null"}]},
    "type-list": lambda text: {"type": ["string", "null"]},
    "ref": lambda text: {"$ref": "#/$defs/Text"},
    "enum": lambda text: {"enum": [text, "other"]},
}

_SCHEMA = {"type": "object", "properties": {"fruit": _STRING}, "required": ["fruit"], "additionalProperties": False}
_FORMATS: dict[str, Json] = {
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"name": "pick", "schema": _SCHEMA}}},
    "object": {"response_format": {"type": "json_object"}},
}
_ANSWER = '{"fruit": "pear"}'

_HALT: Json = {"stop": ["HALT"]}

_NULLABLE = ("stop", "n", "max_tokens", "top_p", "seed", "logprobs", "top_logprobs", "logit_bias", "presence_penalty")
_TWO: Json = {"n": 2, "temperature": 0.5}

_SAMPLE = CaseCall(name=_LOOKUP.name, arguments={"order_id": "W-é", "limit": 2, "paid": False})
_TYPED_LOOKUP = Tool(
    name=_LOOKUP.name,
    parameters={
        "type": "object",
        "properties": {"order_id": _STRING, "limit": {"type": "integer"}, "paid": {"type": "boolean"}},
    },
)
_JSON_SPELLINGS = {
    "compact-json": json.dumps(_SAMPLE.arguments, ensure_ascii=False, separators=(",", ":")),
    "indented-json": json.dumps(_SAMPLE.arguments, ensure_ascii=False, indent=2),
    "escaped-json": json.dumps(_SAMPLE.arguments),
}
_JSON_SLIPS = {
    "trailing-comma": as_json(_SAMPLE.arguments)[:-1] + ",}",
    "missing-brace": as_json(_SAMPLE.arguments)[:-1],
    "json-in-a-string": as_json(as_json(_SAMPLE.arguments)),
}

_OTHER_MARKUP = ('[TOOL_CALLS]look[ARGS]{"at": 1}', '<invoke>look {"at": 1}</invoke>')
"""Calls in the manner of other families. To this family's parser they are text."""
_TOOL = Tool(name="go", parameters={"type": "object", "properties": {"to": _STRING, "n": {"type": "integer"}}})
_GO = CaseCall(name="go", arguments={"to": "é", "n": 12})


def _one_value(name: str, schema: Json, value: Any, *, tool: str = "record", key: str = "value", **more: Any) -> Case:
    """Build a case that calls a tool with one argument, which has this schema and this value."""
    parameters: Json = {"type": "object", "properties": {key: schema}, "required": [key]}
    if "$ref" in schema:
        parameters["$defs"] = {"Text": _STRING, "Item": {"type": "object", "properties": {"id": _STRING}}}
    tools, calls = (Tool(name=tool, parameters=parameters),), (CaseCall(name=tool, arguments={key: value}),)
    return Case(name=name, tools=tools, calls=calls, **more)


def with_a_call(name: str, **fields: Any) -> Case:
    """Build a case that offers two tools and, unless `fields` say otherwise, calls one of them."""
    return Case(**{"name": name, "tools": (_LOOKUP, OTHER), "calls": (_CALL,), **fields})


def call_and_results(
    *, reasoning: bool = False, count: int = 1, result: str = '{"status": "sent"}'
) -> tuple[Json, ...]:
    """The messages of an earlier turn with this many calls, and of their results."""
    arguments = '{"order_id": "0042 é", "limit": 1}'
    calls = [Call(name="get_order", arguments=arguments, id=f"call_{number}") for number in range(count)]
    asking = chat.message("assistant", None, calls, "I should look it up." if reasoning else "")
    return (asking, *(chat.tool_result(call, result) for call in calls))


def with_a_text(name: str, text: str = "Four apples.", **fields: Any) -> Case:
    """Build a case that offers no tool, and answers with a text."""
    return Case(**{"name": name, "text": text, **fields})


def _values(family: Family) -> list[Case]:
    """Cases for argument values that parsers retype, trim or decode."""
    own_markup = family.calls(with_a_call("sample").meaning.calls).strip()
    return [
        *(_one_value(name, _STRING, text) for name, text in _TEXTS.items()),
        *(_one_value(name, schema, value) for name, (schema, value) in _TYPED.items()),
        # No family can escape its own markup, so nothing says where such a value ends.
        _one_value("own-markup", _STRING, f"Write {own_markup} to call.", open=True),
        _one_value("think-tag", _STRING, "a </think> b", open=True),
    ]


def _schemas(family: Family) -> list[Case]:
    """Cases for the ways in which a schema can give a type, and for names."""
    texts = {"digits": "12345", "one": "1", "quoted": '"hi"'}
    return [
        *(
            _one_value(f"{name}-in-{kind}", schema(text), text)
            for kind, schema in _TEXT_SCHEMAS.items()
            for name, text in texts.items()
            if (name == "one") == (kind == "enum")
        ),
        _one_value("object-in-ref", {"$ref": "#/$defs/Item"}, {"id": "0042"}),
        _one_value("hyphens", _STRING, "a", tool="get-order", key="order-id"),
        _one_value("dots", _STRING, "a", tool="shop.orders.get", key="order.id"),
        Case(name="no-parameters", tools=(Tool(name="ping"),), calls=(CaseCall(name="ping"),)),
    ]


def _shapes(family: Family) -> list[Case]:
    """Cases for the arrangements of reasoning, text and calls in one output."""
    return [
        with_a_call("one-call"),
        with_a_call("no-call", calls=(), text="No tool is needed: 1 < 2."),
        with_a_call("no-reasoning", reasoning=""),
        with_a_call("parallel", calls=(_CALL, _SECOND)),
        with_a_call("parallel-twins", calls=(_CALL, _CALL, _CALL)),
        with_a_call("text-before", text="Let me look."),
        with_a_call("text-around", text="Let me look.", after="\nThat should do.", open=True, calls_are_due=True),
        with_a_call("unclosed-think", closes_think=False),
        with_a_call("unknown-tool", calls=(CaseCall(name="drop_table", arguments={"table": "orders"}),)),
        with_a_call("cut-in-reasoning", cut="reasoning"),
        with_a_call("cut-in-call", cut="call"),
    ]


def _requests(family: Family) -> list[Case]:
    """Cases for each choice of tool, and for the usual histories."""
    talk = (chat.message("assistant", "Which?", reasoning="Unclear."), chat.message("user", "W-1"))
    return [
        with_a_call("choice-auto", request=chat.tool_choice("auto")),
        with_a_call("choice-none", request=chat.tool_choice("none"), calls=(), text="I will not call."),
        with_a_call("choice-none-defied", request=chat.tool_choice("none"), open=True),
        # A grammar may rule out reasoning, so none is expected.
        with_a_call("choice-required", request=chat.tool_choice("required"), reasoning=""),
        with_a_call("choice-named", request=chat.named_choice("get_order"), reasoning=""),
        with_a_call("no-tools", tools=(), calls=(), text="Hello."),
        with_a_call("history-call", history=call_and_results()),
        with_a_call("history-parallel", history=call_and_results(count=2)),
        with_a_call("history-empty-result", history=call_and_results(result="")),
        with_a_call("history-reasoning", history=call_and_results(reasoning=True)),
        with_a_call("history-earlier-turn", history=talk),
    ]


def _formats(family: Family) -> list[Case]:
    """Cases for structured output. Each also checks that a grammar is in force when the answer starts."""
    switches = {"": {}, "-on": chat.thinking(is_on=True), "-off": chat.thinking(is_on=False)}
    forced = {"required": chat.tool_choice("required"), "named": chat.named_choice(_CALL.name)}
    schema = _FORMATS["schema"]
    made = [
        *(
            with_a_text(f"json-{name}{switch}", _ANSWER, request=wanted | thinking)
            for name, wanted in _FORMATS.items()
            for switch, thinking in switches.items()
        ),
        with_a_text("json-with-markup", '{"fruit": "1 < 2, [x] and <b>"}', request=schema),
        with_a_text("json-like-a-call", '{"name": "Ada", "arguments": {}}', request=_FORMATS["object"]),
        with_a_text("json-with-tools", _ANSWER, tools=(_LOOKUP,), request=schema),
        with_a_text("json-with-choice-none", _ANSWER, tools=(_LOOKUP,), request=schema | chat.tool_choice("none")),
        with_a_text("json-after-a-call", _ANSWER, tools=(_LOOKUP,), request=schema, history=call_and_results()),
        with_a_text("format-text", request={"response_format": {"type": "text"}}),
    ]
    for name, choice in forced.items():
        made += [
            with_a_call(f"json-and-{name}", request=choice | _FORMATS["object"]),
            with_a_call(f"{name}-thinking-on", request=choice | chat.thinking(is_on=True)),
            with_a_call(f"{name}-thinking-off", request=choice | chat.thinking(is_on=False)),
        ]
    made.append(with_a_call("required-parallel", calls=(_CALL, _SECOND), request=forced["required"]))
    return [case.model_copy(update={"chunks": (1, 5)}) for case in made]


def _stops(family: Family) -> list[Case]:
    """Cases for stop strings and end tokens, wherever they fall."""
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


def _thinking(family: Family) -> list[Case]:
    """Cases for the thinking switch, and for replies that have only one part."""
    on, off = chat.thinking(is_on=True), chat.thinking(is_on=False)
    return [
        with_a_text("switched-off-text", request=off),
        with_a_call("switched-off-call", request=off),
        with_a_call(
            "switched-off-after-a-call", calls=(), text="It was sent.", request=off, history=call_and_results()
        ),
        with_a_text("switched-on-text", request=on),
        with_a_call("switched-on-call", request=on),
        with_a_text("only-text", reasoning="\n"),
        with_a_text("slip-no-think-block", reasoning="", chunks=(5,)),
        with_a_text("only-reasoning", ""),
        with_a_text("only-the-end-token", "", reasoning=""),
        with_a_text("paragraphs", "One.\n\n  Two.\n\tThree.", reasoning="First.\n\n  Second."),
        with_a_text("non-ascii-text", "Vier Äpfel, 四つ 🙂", reasoning="Zählen… 数える"),
    ]


def _parts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


def _chain(length: int) -> list[Json]:
    messages = []
    for number in range(length):
        call = Call(name=_CALL.name, arguments=as_json({"order_id": f"W-{number}"}), id=f"call{number:05}")
        messages += [
            chat.message("assistant", None, [call], f"Step {number}."),
            chat.tool_result(call, f"Result {number}."),
        ]
    return messages


def _history(family: Family) -> list[Case]:
    """Cases for history as real clients send it. The prompts that it becomes are what they test."""
    asking, result = call_and_results()
    question, answer = chat.message("assistant", "Which fruit?"), chat.message("user", "The pear.")
    rules = [chat.message("system", "Be brief."), chat.message("system", "Be kind.")]
    no_arguments = Call(name=_CALL.name, arguments="{}", id=result["tool_call_id"])
    histories = {
        "user-as-parts": [question, answer | {"content": _parts("The pear.", "The ripe one.")}],
        "user-as-one-part": [question, answer | {"content": _parts("The pear.")}],
        "assistant-as-parts": [question | {"content": _parts("Which fruit?")}, answer],
        "result-as-parts": [asking, result | {"content": _parts("It was sent.")}],
        "call-with-empty-content": [asking | {"content": ""}, result],
        "call-without-content": [{key: each for key, each in asking.items() if key != "content"}, result],
        "call-with-text": [asking | {"content": "Let me look."}, result],
        "call-without-arguments": [chat.message("assistant", None, [no_arguments]), result],
        "empty-call-list": [question | {"tool_calls": []}, answer],
        "null-call-list": [question | {"tool_calls": None, "refusal": None}, answer],
        "empty-assistant": [question | {"content": ""}, answer],
        "two-users": [answer],
        "user-after-result": [asking, result, answer],
        "result-with-markup": [asking, result | {"content": '<b>1 < 2</b> & "é" \\ {{ x }}'}],
        "late-system": [question, rules[1], answer],
        "long-chain": _chain(20),
    }
    openings = {
        "no-system": [],
        "two-systems": rules,
        "system-as-parts": [rules[0] | {"content": _parts("Be brief.", "Be kind.")}],
        "developer": [chat.message("developer", "Be brief.")],
        "system-and-developer": [rules[0], chat.message("developer", "Be kind.")],
    }
    return [
        *(with_a_call(name, history=messages, chunks=()) for name, messages in histories.items()),
        *(with_a_call(name, opening=messages, chunks=()) for name, messages in openings.items()),
    ]


def _fields(family: Family) -> list[Case]:
    """Cases for a request's other fields."""
    requests: dict[str, Json] = {
        "null-fields": dict.fromkeys((*_NULLABLE, "temperature")),
        "null-tools": dict.fromkeys(("tools", "tool_choice", "response_format")),
        "empty-stop-list": {"stop": []},
        "sampling-fields": {"temperature": 0.7, "top_p": 0.9, "seed": 7, "frequency_penalty": 0.5, "user": "ada"},
        "roomy-limit": {"max_completion_tokens": 4000},
        "n-texts": _TWO,
        "logprobs-of-text": {"logprobs": True},
        "top-logprobs": {"logprobs": True, "top_logprobs": 2},
    }
    made = [
        *(with_a_text(name, request=request) for name, request in requests.items()),
        with_a_call("n-calls", request=_TWO),
        with_a_call("logprobs-of-a-call", request={"logprobs": True}),
        with_a_call("logprobs-beside-tools", calls=(), text="Four apples.", request={"logprobs": True}),
        with_a_call("one-call-at-a-time", request={"parallel_tool_calls": False}),
    ]
    return [case.model_copy(update={"chunks": (1, 5)}) for case in made]


def _invalid(family: Family) -> list[Case]:
    """Cases for invalid requests, which have to give a 4xx and never a 5xx."""
    asking, result = call_and_results()
    broken_call = chat.message("assistant", None, [Call(name=_CALL.name, arguments='{"order_id":', id="call_0")])
    broken_schema = {"name": "pick", "schema": {"type": "fruit"}}
    refused: dict[str, Json] = {
        "no-messages": {"messages": []},
        "messages-as-text": {"messages": "Hi"},
        "negative-temperature": {"temperature": -1},
        "temperature-as-text": {"temperature": "warm"},
        "top-p-over-one": {"top_p": 2},
        "no-choices": {"n": 0},
        "negative-limit": {"max_tokens": -1},
        "choice-not-offered": chat.named_choice("drop_table"),
        "choice-unknown": chat.tool_choice("sometimes"),
        "required-without-tools": chat.tool_choice("required") | {"tools": None},
        "format-unknown": {"response_format": {"type": "yaml"}},
        "format-without-schema": {"response_format": {"type": "json_schema"}},
    }
    # Some servers take these, which harms nobody.
    doubtful: dict[str, dict[str, Any]] = {
        "unknown-role": {"history": [chat.message("narrator", "Meanwhile.")]},
        "result-without-a-call": {"history": [result]},
        "result-without-an-id": {"history": [asking, chat.message("tool", "Sent.")]},
        "broken-arguments": {"history": [broken_call, result]},
        "null-user-content": {"history": [chat.message("user", None)]},
        "broken-schema": {"request": {"response_format": {"type": "json_schema", "json_schema": broken_schema}}},
    }
    return [
        *(with_a_call(name, request=request, status="4xx", chunks=(5,)) for name, request in refused.items()),
        *(with_a_call(name, status=(200, "4xx"), open=True, chunks=(), **more) for name, more in doubtful.items()),
    ]


def _replacing(old: str, new: str) -> Edits:
    return [(re.escape(old), new.replace("\\", r"\\"))]


def _respelt(name: str, edits: Edits, family: Family, **fields: Any) -> Case:
    """Build a case whose call is respelt. It has two calls if only what lies between calls is changed."""
    case = with_a_call(name, tools=(_TYPED_LOOKUP,), calls=(_SAMPLE,), respell=edits, **fields)
    is_changed = family.body(case.meaning) != family.body(dataclasses.replace(case.meaning, edits=()))
    return case if is_changed else case.model_copy(update={"calls": (_SAMPLE, _SAMPLE)})


def _spellings(family: Family, written: str) -> Iterator[Case]:
    spellings, slips = dict(family.spellings), dict(family.slips)
    if (usual := as_json(_SAMPLE.arguments)) in written:
        spellings |= {name: _replacing(usual, text) for name, text in _JSON_SPELLINGS.items()}
        slips |= {name: _replacing(usual, text) for name, text in _JSON_SLIPS.items()}
    if (tags := TAG.findall(written)) and written.endswith(tags[-1]) and tags[-1] not in family.ends:
        slips["last-tag-twice"] = [(re.escape(tags[-1]) + r"\s*$", r"\g<0>\g<0>")]
        slips["no-last-tag"] = [(re.escape(tags[-1]) + r"\s*$", "")]
    if tags:
        slips["first-tag-twice"] = [(re.escape(tags[0]), r"\g<0>\g<0>")]
        slips["no-first-tag"] = _replacing(tags[0], "")
    slips["in-a-code-fence"] = [(r"(?s)\A.+", r"```\n\g<0>\n```")]
    yield from (_respelt(f"spelt-{name}", edits, family) for name, edits in spellings.items())
    yield from (_respelt(f"slip-{name}", edits, family, open=True, chunks=(5,)) for name, edits in slips.items())


def _lookalikes(written: str) -> Iterator[Case]:
    """Make texts that a streaming parser has to hold back, and then has to let go."""
    first_tag = TAG.match(written)
    start = first_tag[0][: min(6, len(first_tag[0]) - 2)] if first_tag else written[:2]
    texts = {
        "ends-like-a-call": f"It starts with {start}",
        "holds-a-false-start": f"Write {start} and stop.",
        "ends-like-a-think-tag": "So 1 </thi",
        "text-like-html": "<b>Bold</b> and <tool>plain</tool>",
        "text-like-json": '{"fruit": "pear"} is the answer.',
        "text-like-a-list": "[1, 2] are the numbers.",
    }
    yield from (with_a_call(name, calls=(), text=text, chunks=(1, 5)) for name, text in texts.items())
    yield with_a_call("false-start-then-call", text=f"Not {start} yet.", chunks=(1, 5))
    yield with_a_call("false-start-in-reasoning", reasoning=f"Maybe {start} or </thi and so on.", chunks=(1, 5))


def _writing(family: Family) -> list[Case]:
    """Cases for how models really write: other spellings, text that looks like markup, and slips."""
    written = family.calls(with_a_call("sample", calls=(_SAMPLE,)).meaning.calls).strip()
    swapped = CaseCall(name=_CALL.name, arguments=dict(reversed(_CALL.arguments.items())))
    foreign = next(each for each in _OTHER_MARKUP if each[:6] not in written)
    closing = family.think[1].strip() if family.has_think_block else "</think>"
    return [
        *_spellings(family, written),
        *_lookalikes(written),
        with_a_call("arguments-swapped", calls=(swapped,)),
        with_a_call("reasoning-between-calls", calls=(_CALL, _SECOND), between="And the items."),
        with_a_call("slip-drafted-call", reasoning=f"I could write {written} here.", open=True, chunks=(5,)),
        with_a_call("slip-closed-twice", text=f"Again.{closing}", open=True, calls_are_due=True, chunks=(5,)),
        with_a_call("slip-foreign-markup", calls=(), text=f"So: {foreign}", chunks=(5,)),
    ]


def _cuts(family: Family) -> list[Case]:
    """Short outputs, whose streams are cut at every single place."""
    outputs: dict[str, dict[str, Any]] = {
        "short-text": {"text": "A < é."},
        "short-call": {"calls": (_GO,)},
        "short-text-and-calls": {"text": "So:", "calls": (CaseCall(name="go", arguments={"n": 1}),) * 2},
    }
    return [
        Case(name=name, tools=(_TOOL,), reasoning="Hm.", chunks=(), every_cut=True, **output)
        for name, output in outputs.items()
    ]


BUILT_IN: dict[str, Callable[[Family], list[Case]]] = {
    "values": _values,
    "schemas": _schemas,
    "shapes": _shapes,
    "requests": _requests,
    "formats": _formats,
    "stops": _stops,
    "thinking": _thinking,
    "history": _history,
    "fields": _fields,
    "invalid": _invalid,
    "writing": _writing,
    "cuts": _cuts,
}
