"""``python -m calib_bnn`` is the ``calib-bnn`` command."""

from calib_bnn.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
