"""All the optimising rules."""

from kroton.graph.patterns import Rules
from kroton.rewrite import algebra, sparse, views

RULES = Rules(views.rules, algebra.rules, sparse.rules)
