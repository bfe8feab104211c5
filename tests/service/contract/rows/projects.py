"""Rows for what projects have saved."""

from contract import world as make
from contract.row import EDITORS, Row

ROWS = {"list-catalog": Row({}, make.agent, EDITORS, apart="outsider")}
