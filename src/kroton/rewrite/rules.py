"""All the optimising rules."""

from kroton.graph.patterns import Rules
from kroton.rewrite import algebra, products, sparse, views

RULES = Rules(views.rules, algebra.rules, sparse.rules, products.rules)
