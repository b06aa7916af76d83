"""Where `softsign` was before it moved to `tensor.nnet`."""

from ..tensor.nnet.nnet import softsign
