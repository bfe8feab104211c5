"""The request of each operation, and the type of its answer.

The command line imports this to talk to another process, so it imports no more than `core`.
"""

from retinue.service.operations.base import *
from retinue.service.operations.changes import *
from retinue.service.operations.costs import *
from retinue.service.operations.definitions import *
from retinue.service.operations.jobs import *
from retinue.service.operations.reruns import *
from retinue.service.operations.resources import *
from retinue.service.operations.sessions import *
from retinue.service.operations.work import *
