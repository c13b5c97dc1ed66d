"""The suite of the user's own requests (docs/suites/requests.md)."""
