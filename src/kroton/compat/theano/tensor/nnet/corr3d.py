"""Correlation of volumes."""

from .corr import CorrMM, CorrMM_gradInputs, CorrMM_gradWeights


class Corr3dMM(CorrMM):
    rank = 3


class Corr3dMM_gradWeights(CorrMM_gradWeights):
    rank = 3


class Corr3dMM_gradInputs(CorrMM_gradInputs):
    rank = 3
