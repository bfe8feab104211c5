"""Prometheus metrics of the turns that run in this process. Each app sees only its own."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from retinue.core.events import Charged, Compacted, Event, Reply, ToolResult, TurnEnded
from retinue.host.turn import Turn
from retinue.service.callers import Caller

_COUNTERS = {
    "turns": ("Turns that ended.", ["outcome"]),
    "model_requests": ("Model requests that were answered.", []),
    "model_seconds": ("Time spent in them.", []),
    "tokens": ("Tokens used.", ["kind"]),
    "usd": ("Money spent, where a price is known.", []),
    "tool_calls": ("Tool calls that returned.", ["status"]),
}
_STATES = ("RUNNING", "WAITING", "NEEDS_INPUT", "BACKGROUND_RUNNING", "AWAITING")


@dataclass
class _Scrape:
    families: list[Metric] = field(default_factory=list)

    def collect(self) -> Iterator[Metric]:
        return iter(self.families)


class Metrics:
    def __init__(self) -> None:
        self._totals: dict[str, dict[tuple[str, ...], float]] = defaultdict(
            lambda: defaultdict(float)
        )

    def observe(self, turn: Turn, event: Event) -> None:
        totals = self._totals[turn.session.app]
        if isinstance(event, Reply | Compacted | Charged) and (usage := event.usage):
            totals["model_requests",] += usage.requests
            totals["model_seconds",] += getattr(event, "seconds", 0)
            totals["tokens", "input"] += usage.input_tokens
            totals["tokens", "output"] += usage.output_tokens
            totals["usd",] += usage.usd or 0
        elif isinstance(event, ToolResult) and not event.reused:
            totals["tool_calls", "error" if event.error else "ok"] += 1
        elif isinstance(event, TurnEnded) and event.outcome.kind != "pending":
            totals["turns", event.outcome.kind] += 1

    async def text(self, caller: Caller) -> bytes:
        caller.require("sessions:read")
        scrape = _Scrape([*PROCESS_COLLECTOR.collect()])
        for name, (meaning, labels) in _COUNTERS.items():
            scrape.families.append(
                counter := CounterMetricFamily(f"retinue_{name}", meaning, labels=labels)
            )
            for key, total in self._totals[caller.app].items():
                if key[0] == name:
                    counter.add_metric(key[1:], total)
        roots = await caller.read(lambda tx: tx.sessions.busy_roots())
        states = Counter[str](root.state for root in roots if root.app == caller.app)
        live = GaugeMetricFamily("retinue_live_trees", "By the root's state.", labels=["state"])
        for state in _STATES:
            live.add_metric([state], states[state])
        scrape.families.append(live)
        return generate_latest(scrape)
