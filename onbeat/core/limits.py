"""The limits that the manual states."""

MAX_BYTES = 1024 * 1024  # a file, an input or a returned value
MAX_STEPS = 10_000  # also the items of one for_each
MAX_NESTING = 100
MAX_CHILD_DEPTH = 20
MAX_PREVIEW = 1_000
MAX_BATCH = 10_000
MAX_NAME = 128
MAX_ENV_VALUE = 64 * 1024
