"""What metrics, decisions, plots and the report share: predictions beside their labels."""
