"""Table files, read a batch of rows at a time. Needs pyarrow and charset-normalizer."""
