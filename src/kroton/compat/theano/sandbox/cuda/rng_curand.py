"""Random streams. The numbers are not cuRAND's."""

from ..rng_mrg import MRG_RandomStreams

CURAND_RandomStreams = MRG_RandomStreams
