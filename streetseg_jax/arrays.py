"""A network's variables, and a model's other data, as flat dictionaries of arrays."""

import numpy as np

Arrays = dict[str, np.ndarray]  # by path, such as params/encoder/conv1/kernel
FROZEN = "frozen"  # the collection of imported weights that training leaves as they are
