"""The rate at which the models step."""

STEPS_PER_SECOND = 6
STEP_US = 1_000_000 / STEPS_PER_SECOND
