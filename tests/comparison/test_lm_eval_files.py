"""`abgate compare` on lm-eval's samples files."""

import json

import pytest


def compare(site, *sides):
    result = site.abgate_in_process("compare", *sides, "--json", "out.json", "--html", "out.html")
    return result.code, json.loads((site.path / "out.json").read_text())


def test_the_public_samples_give_their_known_figures(site, shared_data):
    code, summary = compare(site, shared_data / "lm-eval/base", shared_data / "lm-eval/tuned")
    (domain,) = summary["per_domain"]

    assert (code, domain["domain"]) == (0, "gsm8k")
    assert (domain["pass1"]["baseline"], domain["pass1"]["candidate"]) == pytest.approx((2 / 3, 1 / 3))


def test_a_document_counts_once_whatever_its_filters_and_a_missing_one_is_a_gap(site):
    def samples(name, documents):
        rows = [
            {
                "doc_id": number,
                "doc": {},
                "target": "7",
                "arguments": [["Q?", {}]],
                "resps": [["7"]],
                "filtered_resps": ["7"],
            }
            | {
                "filter": reader,
                "metrics": ["wer", "exact_match"],
                "wer": 0.5,
                "doc_hash": str(number),
                "exact_match": score,
            }
            for reader, score in (("strict", 0.0), ("loose", 1.0))
            for number in range(documents)
        ]
        return site.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    site.write("results_1.json", json.dumps({"n-samples": {"lm-eval": {"original": 9, "effective": 3}}}))
    code, summary = compare(site, samples("a.jsonl", 3), samples("b.jsonl", 2))

    assert (code, summary["coverage"]["scored"], summary["overall"]["pass1"]["candidate"]) == (2, 2, 0)
    assert summary["notices"] == [
        "lm-eval is scored by exact_match,strict.",
        f"{site.path}/b.jsonl holds only a part of its run: 2 of the 3 documents of lm-eval.",
    ]
