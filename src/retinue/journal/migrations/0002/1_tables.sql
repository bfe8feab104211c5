-- Attachments, large results, prompts and snapshots of definitions. A holder is a tree's root, or
-- "app NAME". A blob that has no holder may be deleted.
CREATE TABLE blobs (
    hash TEXT PRIMARY KEY,
    content BYTEA NOT NULL
);
CREATE TABLE blob_holders (
    hash TEXT NOT NULL,
    holder TEXT NOT NULL,
    PRIMARY KEY (hash, holder)
) {keyed};
CREATE INDEX blobs_by_holder ON blob_holders (holder);

CREATE TABLE meters (
    id TEXT PRIMARY KEY,
    root TEXT,
    tokens BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    sessions INTEGER NOT NULL DEFAULT 0
) {keyed};
CREATE INDEX meters_by_root ON meters (root);

CREATE TABLE turn_keys (
    root TEXT NOT NULL,
    origin TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (root, origin)
);

CREATE TABLE job_groups (
    session TEXT PRIMARY KEY,
    app TEXT NOT NULL,
    user_id TEXT,
    folder TEXT NOT NULL,
    name TEXT NOT NULL,
    limits TEXT NOT NULL,
    scope TEXT NOT NULL
);
CREATE INDEX job_groups_by_name ON job_groups (app, name);

ALTER TABLE sessions ADD COLUMN queued INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN history_start BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN source TEXT;
ALTER TABLE sessions ADD COLUMN folder TEXT;
ALTER TABLE sessions ADD COLUMN restored INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN mailed INTEGER NOT NULL DEFAULT 0;

ALTER TABLE turns ADD COLUMN origin TEXT;
ALTER TABLE turns ADD COLUMN user_id TEXT;
ALTER TABLE turns ADD COLUMN search TEXT;
ALTER TABLE turns ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN crashed_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN usd_is_partial INTEGER NOT NULL DEFAULT 0;

-- A log line's level, from 0 for debug. It is NULL for other events.
ALTER TABLE events ADD COLUMN level INTEGER;
ALTER TABLE inbox ADD COLUMN source TEXT;
ALTER TABLE joined ADD COLUMN digest TEXT;
ALTER TABLE room_messages ADD COLUMN user_id TEXT;
ALTER TABLE sources ADD COLUMN user_id TEXT;

-- The list items and rows that a definition's last import gave it, as a JSON list.
ALTER TABLE definitions ADD COLUMN imported TEXT NOT NULL DEFAULT '[]';

ALTER TABLE tokens ADD COLUMN user_id TEXT;
ALTER TABLE tokens ADD COLUMN maker TEXT;
ALTER TABLE tokens ADD COLUMN expires DOUBLE PRECISION;

-- A token acts as a user, which by default is itself.
UPDATE sessions SET user_id = 'token:' || principal WHERE user_id IS NULL AND principal IS NOT NULL;
UPDATE turns SET user_id = (SELECT user_id FROM sessions WHERE sessions.id = turns.session);
UPDATE room_messages
    SET user_id = (SELECT user_id FROM sessions WHERE sessions.id = room_messages.sender_session);

UPDATE sessions SET queued = (
    SELECT count(*) FROM turns
    WHERE turns.root = sessions.root AND turns.session = sessions.id AND turns.state = 'queued'
) WHERE id IN (SELECT session FROM turns WHERE state = 'queued');
UPDATE sessions SET mailed = 1 WHERE id IN (SELECT session FROM inbox);
UPDATE sessions SET state = 'QUEUED' WHERE queued > 0 AND running = 0 AND closed = 0;

INSERT INTO meters (id, root, tokens, usd)
    SELECT id, root, spent_tokens, spent_usd FROM turns WHERE spent_tokens > 0 OR spent_usd > 0;
-- Sessions were counted by tree. That is the first input's count if there was no other.
UPDATE meters SET sessions = coalesce((
    SELECT size FROM sessions WHERE sessions.id = meters.root AND turns = 1
), 0) WHERE id = root || '.1';
INSERT INTO blob_holders (hash, holder) SELECT snapshot, 'app ' || name FROM apps WHERE snapshot != '';
