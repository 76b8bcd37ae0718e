"""Non-parametric calibration maps."""

__all__: list[str] = []
