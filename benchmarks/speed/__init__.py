"""Speed and memory beside the peers. Each module here lists its ``COMPARISONS``."""
