DROP TABLE snapshots;
DROP TABLE tree_keys;
ALTER TABLE sessions DROP COLUMN size;
ALTER TABLE turns DROP COLUMN spent_tokens;
ALTER TABLE turns DROP COLUMN spent_usd;

DROP INDEX log_events;
DROP INDEX roots_by_principal;
CREATE INDEX roots_by_user ON sessions (app, user_id, created, id)
    WHERE parent IS NULL AND user_id IS NOT NULL;
CREATE INDEX sources_by_user ON sources (app, user_id) WHERE user_id IS NOT NULL;
CREATE INDEX lasting_events ON events (session, seq)
    WHERE type IN ('task_changed', 'workspace_chosen');
CREATE INDEX queued_events ON events (session, turn) WHERE type = 'turn_queued';
