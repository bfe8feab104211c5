"""The store: every session's append-only events, and the tables that index them.

All SQL is in this package. Other code calls named queries, such as `tx.turns.queued(session)`.

Every change is a plain function of a `Transaction`, given to `Journal.write`. Changes to one tree
run one at a time, on either database, so those functions need no locks of their own.
"""
