"""The sizes beyond which input is refused."""

MAX_COLUMNS = 50_000
MAX_LINE_LENGTH = 2_000_000
# fit and report hold every score in memory, as float64; apply has no limit on rows.
MAX_SCORES = 100_000_000
# The arrays of an .npz file are unpacked to a temporary folder.
MAX_UNPACKED_BYTES = 16 * 2**30

LIMITS = (
    f"Limits: {MAX_COLUMNS:,} columns, {MAX_LINE_LENGTH:,} characters a line and "
    f"{MAX_UNPACKED_BYTES >> 30} GiB in an .npz file. fit and report take up to {MAX_SCORES:,} "
    "scores (rows times classes); apply takes any number of rows."
)
