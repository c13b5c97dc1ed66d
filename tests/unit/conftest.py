"""Not in the folder above, whose conftest.py every run of a leg in this repository loads."""

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
