"""NeMo Gym, through its real servers and without its orchestrator, which would start Ray (docs/suites/gym.md)."""
