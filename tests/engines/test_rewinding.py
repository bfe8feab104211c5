import random

import pytest

from retinue.core.events import Compacted, Message, Reply, Rewound, TurnStarted
from retinue.engines.loop.compaction import turns_back
from retinue.engines.loop.history import History


def texts(events):
    return [item.text for item in History(events, None).items()]


@pytest.mark.parametrize("seed", range(20))
def test_a_history_loaded_from_its_last_compaction_agrees_with_the_whole(seed):
    chance, events, starts, first_loaded = random.Random(seed), [], [], 0
    for turn in range(30):
        starts.append(len(events))
        events.append(TurnStarted())
        if turn and chance.random() < 0.4:
            back = chance.randint(1, min(turn, 4))
            events.append(Rewound(back))
            assert not {f"ask {n}" for n in range(turn - back, turn)} & set(texts(events))
        events.append(Message(f"ask {turn}"))
        if chance.random() < 0.2 and len(texts(events)) > 2:
            kept = chance.randint(1, len(texts(events)) - 1)
            events.append(Compacted(f"summary {turn}", kept))
            first_loaded = starts[turn - turns_back(events[first_loaded:], kept)]
        events.append(Reply(str(turn), f"answer {turn}"))
        assert texts(events[first_loaded:]) == texts(events)
