"""Type aliases used across the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Seed: TypeAlias = int | np.random.RandomState | None

# A module that follows the Python array API standard, and one of its arrays.
Namespace: TypeAlias = Any
Array: TypeAlias = Any
