import kroton.compat

kroton.compat.install()
