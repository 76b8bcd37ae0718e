"""Calibrated probabilities for any classifier, with uncertainty and evidence."""

from calib_bnn._version import __version__ as __version__
from calib_bnn.bnn import *  # noqa: F403
from calib_bnn.gp import *  # noqa: F403
from calib_bnn.meta import *  # noqa: F403
from calib_bnn.nonparametric import *  # noqa: F403
from calib_bnn.persistence import load as load
from calib_bnn.persistence import save as save
from calib_bnn.scaling import *  # noqa: F403
