"""Every operation, written once, with all that decides who may do what.

An operation is a function of a `Caller` and a request from `operations`, and answers with a value
from `core.views`. Python, the command line, the server and the console only parse and render.
"""
