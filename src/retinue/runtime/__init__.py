"""Dispatching turns, running them and collecting their outcomes.

The rules of the tree are functions of a transaction (`dispatch`, `lifecycle`, `inbox`,
`interactions`), so any process can apply them. `Host` runs the turns of the trees that this
process owns, and hands each to its engine as a `Turn`.
"""
