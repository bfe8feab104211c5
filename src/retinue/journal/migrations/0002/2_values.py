"""Rewriting the JSON of format 1. It uses none of Retinue's types, which go on changing."""

import binascii
import hashlib
import json
import unicodedata
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

Data = dict[str, Any]

ROWS_AT_ONCE = 200
LARGE_CHARACTERS = 64_000
LEVELS = {"debug": 0, "info": 1, "warning": 2, "error": 3}
ROUTINE = {"turn_started": 0, "reply": 0} | dict.fromkeys(
    ("tool_started", "asked", "answered", "handoff", "printed"), 1
)
REWRITTEN = ("note", "message", "tool_result", "turn_ended", "log")
"""The events whose body changes, or decides their level."""


def migrate(connection: Any) -> None:
    store = _Store(connection)
    store.move_snapshots()
    store.rewrite_turns()
    store.move_keys()
    store.convert_groups()
    store.index_sessions()
    store.rewrite_events()
    store.rewrite_inbox()
    store.name_memories_users()


def _text(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def _searchable(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\0", "").casefold())


class _Store:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def run(self, sql: str, *values: Any) -> Any:
        return self._connection.execute(sql, values)

    def rows(self, table: str, key: str, columns: str, where: str = "1 = 1") -> Iterator[Any]:
        """Each row's key and columns, a few at a time, so that a large store fits in memory."""
        last = 0 if key == "seq" else ""
        sql = f"SELECT {key}, {columns} FROM {table} WHERE {where} AND {key} > ? ORDER BY {key}"
        while page := self.run(f"{sql} LIMIT {ROWS_AT_ONCE}", last).fetchall():
            yield from page
            last = page[-1][0]

    def hold(self, root: str, hash: str) -> None:
        sql = "INSERT INTO blob_holders (hash, holder) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.run(sql, hash, root)

    def keep(self, root: str, content: bytes) -> str:
        hash = hashlib.sha256(content).hexdigest()[:32]
        sql = "INSERT INTO blobs (hash, content) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.run(sql, hash, content)
        self.hold(root, hash)
        return hash

    def attach(self, root: str, data: Data) -> None:
        """Turn its images into attachments."""
        if "images" in data:
            data["attachments"] = [self._attachment(root, url) for url in data.pop("images")]

    def _attachment(self, root: str, url: str) -> Data:
        head, _, encoded = url.partition(",")
        if not (head.startswith("data:") and head.endswith(";base64")):
            return {"url": url}
        try:
            content = b64decode("".join(encoded.split()), validate=True)
        except (binascii.Error, ValueError):
            return {"url": url}
        media_type = head.removeprefix("data:").partition(";")[0]
        return {"media_type": media_type, "hash": self.keep(root, content), "size": len(content)}

    def move_snapshots(self) -> None:
        for id, body in self.rows("snapshots", "id", "body"):
            self.run("INSERT INTO blobs (hash, content) VALUES (?, ?)", id, body.encode())

    def rewrite_turns(self) -> None:
        """A turn's first budget is that of the outside input that caused it, or its group's."""
        groups = {
            id for (id,) in self.run("SELECT id FROM sessions WHERE kind = 'group'").fetchall()
        }
        for id, root, session, parent, body in self.rows(
            "turns", "id", "root, session, parent, spec"
        ):
            spec = json.loads(body)
            self.attach(root, spec)
            for snapshot in filter(None, (spec.get("own"), spec.get("saved"))):
                self.hold(root, snapshot)
            origin = spec["scope"]["budgets"][0]["meter"]
            if root in groups and parent and origin == f"{root}.1":
                (path,) = self.run("SELECT path FROM sessions WHERE id = ?", session).fetchone()
                origin = f"{path.split('/')[1]}.1"
            search = None if parent else _searchable(spec["task"])
            sql = "UPDATE turns SET spec = ?, origin = ?, search = ? WHERE id = ?"
            self.run(sql, _text(spec), origin, search, id)

    def index_sessions(self) -> None:
        last = "(SELECT outcome FROM turns WHERE turns.id = sessions.id || '.' || sessions.turns)"
        for id, parent, title, outcome in self.rows("sessions", "id", f"parent, title, {last}"):
            kind = json.loads(outcome)["kind"] if outcome else None
            sql = "UPDATE sessions SET outcome = ?, search = ? WHERE id = ?"
            self.run(sql, kind, None if parent else _searchable(title), id)

    def move_keys(self) -> None:
        """They were kept under the root and, in a group, also under each job."""
        self.run(
            "INSERT INTO turn_keys (root, origin, sealed) "
            "SELECT turns.root, turns.origin, coalesce(max(job.sealed), max(tree.sealed)) "
            "FROM tree_keys AS tree JOIN turns ON turns.root = tree.root "
            "JOIN sessions ON sessions.id = turns.session "
            "LEFT JOIN tree_keys AS job ON job.root = substr(sessions.path, 18, 16) "
            "GROUP BY turns.root, turns.origin"
        )

    def convert_groups(self) -> None:
        """A group had one made-up turn, which stood as the caller of its jobs."""
        columns = "app, user_id, conversation"
        for id, app, user, place in self.rows("sessions", "id", columns, "kind = 'group'"):
            turn = f"{id}.1"
            spec = json.loads(self.run("SELECT spec FROM turns WHERE id = ?", turn).fetchone()[0])
            folder, _, name = place.rpartition("\n")
            limits = spec.get("overrides", {}).get("limits", {})
            self.run(
                "INSERT INTO job_groups (session, app, user_id, folder, name, limits, scope) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(id, app, user, folder, name, _text(limits), _text(spec["scope"])),
            )
            self.run(
                "UPDATE turns SET key = CAST(? AS TEXT) || substr(key, 19) "
                "WHERE root = ? AND substr(key, 1, 19) = ?",
                *(id, id, f"{turn}/"),
            )
            self.run("UPDATE turns SET parent_turn = NULL WHERE parent_turn = ?", turn)
            self.run("DELETE FROM turns WHERE id = ?", turn)
            self.run("DELETE FROM events WHERE session = ? AND type != 'closed'", id)
            self.run("DELETE FROM inbox WHERE session = ?", id)
            self.run("UPDATE sessions SET turns = 0, conversation = NULL WHERE id = ?", id)

    def rewrite_events(self) -> None:
        for type, level in ROUTINE.items():
            self.run("UPDATE events SET level = ? WHERE type = ?", level, type)
        for seq, root, body in self.rows("events", "seq", "root, body", f"type IN {REWRITTEN}"):
            event = json.loads(body)
            if event["type"] == "note" and event["kind"] == "source":
                sql = "UPDATE sessions SET source = ?, folder = ? WHERE id = ?"
                self.run(sql, *event["data"], root)
                self.run("DELETE FROM events WHERE seq = ?", seq)
                continue
            event = _typed_note(event) if event["type"] == "note" else event
            self.attach(root, event)
            if event["type"] == "tool_result" and len(event["text"]) > LARGE_CHARACTERS:
                text = event["text"]
                event["whole"] = {"hash": self.keep(root, text.encode()), "characters": len(text)}
                event["text"] = text[:LARGE_CHARACTERS]
            if (event.get("source"), event.get("sender")) == ("runtime", "closing"):
                event["limit"] = event["text"].splitlines()[0].partition(": ")[2]
            sql = "UPDATE events SET type = ?, level = ?, body = ? WHERE seq = ?"
            self.run(sql, event["type"], _level(event), _text(event), seq)

    def rewrite_inbox(self) -> None:
        columns = "(SELECT root FROM sessions WHERE sessions.id = inbox.session), message"
        for seq, root, body in self.rows("inbox", "seq", columns, "message IS NOT NULL"):
            message = json.loads(body)
            self.attach(root, message)
            sql = "UPDATE inbox SET message = ?, source = ? WHERE seq = ?"
            self.run(sql, _text(message), message.get("source", "user"), seq)

    def name_memories_users(self) -> None:
        """A collection of memories is named with the JSON list of "memory", its agent and user."""
        sql = "SELECT DISTINCT app, collection FROM sources WHERE substr(collection, 1, 1) = '['"
        for app, collection in self.run(sql).fetchall():
            sql = "UPDATE sources SET user_id = ? WHERE app = ? AND collection = ?"
            self.run(sql, json.loads(collection)[2], app, collection)


def _level(event: Data) -> int | None:
    match event["type"]:
        case "log":
            return LEVELS[event["level"]]
        case "tool_result":
            return LEVELS["warning" if event.get("error") else "info"]
        case "turn_ended":
            usual = {"result": "info", "abandoned": "warning", "adopted": "warning"}
            return LEVELS[usual.get(event["outcome"]["kind"], "error")]
    return ROUTINE.get(event["type"])


_SINGLE_VALUES = {
    "output": ("printed", "text"),
    "return": ("returned", "outcome"),
    "collected": ("collected", "turns"),
    "account": ("account_chosen", "account"),
    "instructions": ("instructed", "digest"),
    "answer used": ("answer_used", "key"),
}
"""By the kind of a note: the type of its event, and the field that its data becomes."""
_RECORDS = {
    "workspace": "workspace_chosen",
    "conversation": "conversation_saved",
    "cancelled": "call_cancelled",
    "call": "call_ended",
    "step": "step_ended",
    "started": "program_started",
}
"""The notes whose data are the fields of their event."""


def _typed_note(note: Data) -> Data:
    kind: str = note["kind"]
    data: Any = note.get("data")
    if kind in _SINGLE_VALUES:
        type, field = _SINGLE_VALUES[kind]
        return {"type": type, field: data}
    if kind == "usage total":
        return {"type": "usage_reported", "conversation": data[0], "total": data[1]}
    if kind == "task":
        return {"type": "task_changed", "call_id": data.pop("call"), "task": data}
    fields: Data = data or {}
    class_path = fields.pop("type", None)  # of what a step returned, or of what was raised
    if "error" in fields:
        fields["error"] = {"type": class_path, "message": fields["error"]}
    elif class_path:
        fields["value_type"] = class_path
    return {"type": _RECORDS[kind], **fields}
