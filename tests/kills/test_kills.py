"""A short round of `python -m kills`."""

import os
import signal
from pathlib import Path

from kills import app
from kills.checker import faults
from kills.killer import play_round


def test_trees_that_use_everything_survive_random_kills(database, tmp_path):
    evidence = play_round(tmp_path, len(database), os.environ.get("RETINUE_DATABASE_URL"), 25)
    assert evidence.kills >= 10
    assert faults(evidence) == []


def plant_a_bug():
    """The runtime forgets which tools had begun, and dies once in the middle of one."""
    from retinue.tools.calls import Step

    Step._begun = property(lambda _: set(), lambda *_: None)
    tell, has_died = app.outside.send, Path("../has-died")

    def send(told):
        tell(told)
        if told[:2] == ("act", "ada.desk") and not has_died.exists():
            has_died.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    app.outside.send = send


def test_the_checker_catches_a_planted_bug(tmp_path):
    evidence = play_round(tmp_path, 0, most_kills=0, plant=plant_a_bug)
    assert "ada.desk was done for ['ada', 'ada']" in faults(evidence)
