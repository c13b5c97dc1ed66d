"""Each fault of the catalogue, as a broken frontend would cause it in a reply that has a call."""

import json


def inject(name, request, whole):
    choice = whole["choices"][0]
    message = choice["message"]
    if name == "prompt_drift":
        whole["usage"]["prompt_tokens"] -= 9 * sum(bool(each.get("tool_calls")) for each in request["messages"])
    if name == "no_usage":
        del whole["usage"]
    if name == "call_loop" and request.get("tools"):
        again = {"name": "get_order", "arguments": '{"order_id": "again"}'}
        message["tool_calls"] = [{"id": whole["id"], "type": "function", "function": again}]
        choice["finish_reason"] = "tool_calls"
    if not message.get("tool_calls"):
        return
    call = message["tool_calls"][0]
    function, arguments = call["function"], json.loads(call["function"]["arguments"])
    written = f"<tool_call>\n<function={function['name']}>\n</function>\n</tool_call>"

    def without_call(finish="stop", **fields):
        message.update(tool_calls=None, **fields)
        choice["finish_reason"] = finish

    match name:
        case "markup_in_content":
            without_call(content=written)
        case "call_in_reasoning":
            without_call(reasoning_content=f"Thinking.{written}")
        case "reasoning_in_content":
            message["content"] = f"{message.pop('reasoning_content')}</think>"
        case "empty_reply":
            without_call()
        case "unknown_tool":
            function["name"] = f"functions.{function['name']}"
        case "bad_arguments":
            function["arguments"] = function["arguments"][:-1]
        case "schema_mismatch":
            function["arguments"] = json.dumps({**arguments, "limit": "many"})
        case "altered_value":
            function["arguments"] = json.dumps({**arguments, "note": arguments["note"].strip()})
        case "finish_mismatch":
            choice["finish_reason"] = "stop"
        case "bad_call_id":
            call["id"] = "call_0"
        case "protocol_violation":
            call["type"] = "tool"
        case "truncated":
            without_call("length", content="I will")
        case "lost_call":
            without_call(content="On it.")
        case "ignored_control":
            message["tool_calls"].append({**call, "id": call["id"] + "b"})
        case "stream_mismatch" if request.get("stream"):
            without_call(content="On it.")
        case "another_choice":
            function["arguments"] = json.dumps({**arguments, "order_id": "a different one"})
        case "content_in_parts":
            message["content"] = [{"type": "text", "text": ""}]
        case "half_a_character":
            function["arguments"] = json.dumps(dict.fromkeys(arguments, "\ud83d"))
        case "harmless":
            message.update(content="\n", reasoning=message.pop("reasoning_content") + "\n")
            function["arguments"] = json.dumps(dict(reversed(arguments.items())), indent=1)
            call["id"] = f"chatcmpl-tool-{call['id']}"
