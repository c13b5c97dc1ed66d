# gsm8k for chat models, scored as InferenceX scores it, so that its floors apply. Unlike lm-eval's stock task, it asks for
# the "####" line, does not stop at "Question:", and reads the last such line, since a model may draft one as it reasons.
task: gsm8k_last_line
dataset_path: openai/gsm8k
dataset_name: main
test_split: test
fewshot_split: train
num_fewshot: 5
output_type: generate_until
doc_to_text: "Question: {{question}}\nFinish with one line that holds only #### and the resulting number.\nAnswer:"
doc_to_target: "{{answer}}"
generation_kwargs: { until: ["<|im_end|>", "</s>"], do_sample: false, temperature: 0.0 }
filter_list:
  - name: strict-match
    filter:
      - { function: regex, regex_pattern: '#### (-?[\d.,]+)', group_select: -1 }
      - { function: take_first }
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    # The target's worked solution, thousands separators, and a closing full stop.
    regexes_to_ignore: ['(?s)^.*#### ', ',', '\.$']
metadata: { version: 1 }
