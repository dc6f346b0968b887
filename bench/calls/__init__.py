"""The cost of a call on a tiny tensor, in each engine. Each module here is one engine.

A module's `contenders()` returns functions of no arguments that all compute x + x, by name. The
first is opweld's.
"""

# The nodes of `chain_contenders()`, which shows the cost of a node with no Python in between.
CHAIN = 101
