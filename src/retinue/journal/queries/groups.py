"""Queries of the job groups that are outside any session."""

from collections.abc import Sequence
from typing import Any

import msgspec

from retinue.core.records import JobGroup, Scope
from retinue.core.values import to_json
from retinue.journal.queries.sessions import Visible
from retinue.journal.statements import Queries

_COLUMNS = "session, job_groups.app, job_groups.user_id, job_groups.folder, name, limits, scope"


def _group(row: Sequence[Any]) -> JobGroup:
    session, app, user, folder, name, limits, scope = row
    decode = msgspec.json.decode
    return JobGroup(session, app, user, folder, name, decode(limits), decode(scope, type=Scope))


class GroupQueries(Queries):
    def save(self, group: JobGroup) -> None:
        self._tx.execute(
            "INSERT INTO job_groups (session, app, user_id, folder, name, limits, scope) "
            "VALUES (?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (session) DO UPDATE SET limits = excluded.limits, scope = excluded.scope",
            *(group.session, group.app, group.user_id, group.folder, group.name),
            *(to_json(group.limits), to_json(group.scope)),
        )

    def get(self, session: str) -> JobGroup:
        return _group(self._tx.one(f"SELECT {_COLUMNS} FROM job_groups WHERE session = ?", session))

    def open_in(self, visible: Visible, folder: str, name: str | None) -> list[JobGroup]:
        """The open groups of a folder, or those of that name, oldest first."""
        condition, values = visible.condition()
        rows = self._tx.all(
            f"SELECT {_COLUMNS} FROM job_groups JOIN sessions ON sessions.id = session "
            "WHERE job_groups.app = ? AND job_groups.folder = ? AND name = coalesce(?, name) "
            f"AND closed = 0 AND {condition} ORDER BY created",
            *(visible.app, folder, name, *values),
        )
        return list(map(_group, rows))
