"""What the headers, label cells and columns of a table file mean. Needs pyarrow."""
