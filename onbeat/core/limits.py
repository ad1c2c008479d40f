"""The limits that the manual states."""

MAX_BYTES = 1024 * 1024  # a file, an input or a returned value
MAX_FILE_BYTES = 10 << 30  # an artifact or a download
MAX_SENT_BYTES = 16 * MAX_BYTES  # of `apply --with-files`
MAX_SENT_FILES = 10_000
MAX_EXPORT_BYTES = 512 * MAX_BYTES
MAX_STEPS = 10_000  # also the items of one for_each
BRIEF = 1_000  # the least `valueLimit`, for those who show no values
MAX_NESTING = 100
MAX_CHILD_DEPTH = 20
MAX_PREVIEW = 1_000
MAX_BATCH = 10_000
MAX_NAME = 128
MAX_ENV_VALUE = 64 * 1024
