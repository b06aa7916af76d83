"""Where these were before they moved to `tensor.nnet`."""

from ..tensor.nnet.neighbours import Images2Neibs, images2neibs, neibs2images
