"""The store: every session's append-only events, and the tables that index them.

A *session* is one conversation, and a *turn* is one input to it with one outcome. Both are rows.
What happens in a turn is a list of *events*, which is also the checkpoint that a turn resumes
from. Whatever a session has yet to read waits in its *inbox*.

Every change is a plain function of a `Transaction`, given to `Journal.write`. Changes to one tree
run one at a time, on either database, so those functions need no locks of their own.
"""
