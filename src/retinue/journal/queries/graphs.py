"""Queries of an app's knowledge graphs."""

from retinue.core.values import to_json
from retinue.definitions.graphs import GraphConfig
from retinue.journal.statements import Queries


class GraphQueries(Queries):
    def save(self, app: str, name: str, graph: GraphConfig) -> None:
        self._tx.execute(
            "INSERT INTO graphs (app, name, updated, body) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (app, name) "
            "DO UPDATE SET updated = excluded.updated, body = excluded.body",
            *(app, name, self._tx.now, to_json(graph.to_data())),
        )

    def find(self, app: str, name: str) -> GraphConfig | None:
        body = self._tx.value("SELECT body FROM graphs WHERE app = ? AND name = ?", app, name)
        return GraphConfig.model_validate_json(body) if body else None
