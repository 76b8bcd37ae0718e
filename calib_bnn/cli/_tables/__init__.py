"""Table files, read a batch of rows at a time. Needs the ``cli`` extra."""
