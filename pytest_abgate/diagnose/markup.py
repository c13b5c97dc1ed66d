"""The markup of the model families, as patterns."""

import re

CALL = re.compile(
    r"</?(minimax:)?tool_call>|<function=|</function>|<parameter[= ]|</parameter>|</?arg_(key|value)>|</?invoke[ >]"
    r"|</?｜DSML｜|<｜tool▁|<\|tool_call|\[TOOL_CALLS\]|<\|python_tag\|>|to=functions\."
)
WHOLE_CALL = re.compile(
    r"<tool_call>.*</tool_call>|<function=.*</function>|invoke name=.*invoke>"
    r"|<\|tool_call_begin\|>.*<\|tool_call_end\|>"
    r"|<｜tool▁call▁begin｜>.*<｜tool▁call▁end｜>|to=functions\..*\}",
    re.DOTALL,
)
CLOSABLE_CALL = re.compile(r"<(minimax:)?tool_call>|<\|tool_call|<｜tool▁")
JSON_CALL_START = re.compile(r'\{\s*"name"')
JSON_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
JSON_ARGUMENTS = re.compile(r'"arguments"\s*:')
# The last alternatives are what harmony leaves once its special tokens are stripped.
REASONING = re.compile(r"</?think>|<\|channel\|>|<\|message\|>|assistant(final|analysis|commentary)")
END_TOKEN = re.compile(r"<\|(im_end|endoftext|eot_id|return|call|observation)\|>|<｜end▁of▁sentence｜>|\[e~\[")
