"""Moved to ``calib_bnn._core.multilabel_evidence``."""

from calib_bnn._core.multilabel_evidence import effective_cells as count_evidence
from calib_bnn._core.multilabel_evidence import mean_effective_rows as mean_evidence

__all__ = ["count_evidence", "mean_evidence"]
