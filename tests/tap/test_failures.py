"""What each provider's failures are about. Only a failure that is about the request may become a score."""

import json

import pytest

from pytest_abgate.tap.endpoint import failure_of, status_within


def error(**fields):
    return json.dumps({"error": fields})


@pytest.mark.parametrize(
    ("status", "body", "failure"),
    [
        (402, "", "billing"),
        (429, error(code="insufficient_quota", message="You exceeded your quota."), "billing"),
        (400, error(code="billing_hard_limit_reached"), "billing"),
        (429, error(code="project_spend_limit_exceeded"), "billing"),
        (400, error(type="invalid_request_error", message="You have reached your API usage limits."), "billing"),
        (400, error(type="budget_exceeded"), "billing"),
        (429, error(code="rate_limit_exceeded", message="Add a payment method on the billing page."), "outage"),
        (500, error(type="overloaded_error"), "outage"),
        (500, "<html><h1>Internal Server Error</h1></html>", "outage"),
        (403, "", "key"),
        (504, "", "gave up"),
        (400, error(message="The tool get_credit_card has no schema."), "request"),
        (500, error(message="The parser broke."), "request"),
    ],
)
def test_an_answer_is_sorted_by_its_cause(status, body, failure):
    assert failure_of(status, body) == failure


def test_no_status_that_a_proxy_has_made_up_is_about_the_request():
    assert {failure_of(status, "") for status in (*range(430, 500), *range(505, 600))} == {"outage"}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (f"event: error\ndata: {error(type='overloaded_error')}\n\n", 529),
        (f"data: {error(code=402, message='no')}\n\n", 402),
        (error(code=502), 502),
        (f"data: {error(code=400)}\n\n", None),
        (json.dumps({"choices": [{"message": {"content": error(type="overloaded_error")}}], "error": None}), None),
    ],
)
def test_an_error_within_a_200_counts_as_its_own_status(body, status):
    assert status_within(body.encode()) == status
