"""NNabla's extensions. Import it as `nnabla_ext`, after `compat.install()`."""
