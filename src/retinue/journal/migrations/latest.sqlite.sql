-- Generated from the migrations by: python tests/journal/test_schema.py
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    app TEXT NOT NULL,
    root TEXT NOT NULL,
    parent TEXT,
    path TEXT NOT NULL,
    target TEXT NOT NULL,
    kind TEXT NOT NULL,
    agent TEXT NOT NULL,
    engine TEXT NOT NULL,
    title TEXT NOT NULL,
    team TEXT,
    user_id TEXT,
    principal TEXT,
    conversation TEXT,
    chat INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    state TEXT NOT NULL,
    turns INTEGER NOT NULL,
    running INTEGER NOT NULL,
    waiting INTEGER NOT NULL,
    awaiting INTEGER NOT NULL,
    closed INTEGER NOT NULL,
    busy INTEGER NOT NULL,
    children INTEGER NOT NULL,
    live INTEGER NOT NULL,
    asks INTEGER NOT NULL,
    owner TEXT,
    served INTEGER NOT NULL,
    placed INTEGER NOT NULL,
    barrier TEXT,
    barrier_deadline DOUBLE PRECISION
, outcome TEXT, search TEXT, queued INTEGER NOT NULL DEFAULT 0, history_start BIGINT NOT NULL DEFAULT 0, source TEXT, folder TEXT, restored INTEGER NOT NULL DEFAULT 0, mailed INTEGER NOT NULL DEFAULT 0, holders TEXT, apart INTEGER NOT NULL DEFAULT 0, sponsor TEXT);
CREATE INDEX sessions_by_root ON sessions (root);
CREATE INDEX sessions_by_parent ON sessions (parent, conversation) WHERE parent IS NOT NULL;
CREATE INDEX roots_by_age ON sessions (app, created, id) WHERE parent IS NULL;
CREATE INDEX roots_by_state ON sessions (app, state, created, id) WHERE parent IS NULL;
CREATE INDEX roots_by_kind ON sessions (app, kind, created, id) WHERE parent IS NULL;
CREATE INDEX timed_barriers ON sessions (root) WHERE barrier_deadline IS NOT NULL;
CREATE INDEX busy_roots ON sessions (created) WHERE parent IS NULL AND busy = 1;
CREATE TABLE turns (
    id TEXT PRIMARY KEY,
    root TEXT NOT NULL,
    session TEXT NOT NULL,
    number INTEGER NOT NULL,
    chain INTEGER NOT NULL,
    parent TEXT,
    parent_turn TEXT,
    key TEXT,
    job_group TEXT,
    state TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    started DOUBLE PRECISION,
    ended DOUBLE PRECISION,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    usd DOUBLE PRECISION,
    spec TEXT NOT NULL,
    outcome TEXT
, reused INTEGER NOT NULL DEFAULT 0, saved_usd DOUBLE PRECISION NOT NULL DEFAULT 0, origin TEXT, user_id TEXT, search TEXT, crashes INTEGER NOT NULL DEFAULT 0, crashed_at BIGINT NOT NULL DEFAULT 0, usd_is_partial INTEGER NOT NULL DEFAULT 0, job_round TEXT);
CREATE INDEX turns_by_root ON turns (root, session, number);
CREATE INDEX turns_by_caller ON turns (parent_turn) WHERE parent_turn IS NOT NULL;
CREATE UNIQUE INDEX turns_by_key ON turns (key) WHERE key IS NOT NULL;
CREATE INDEX turns_queued ON turns (parent, created) WHERE state = 'queued';
CREATE INDEX turns_running ON turns (root) WHERE state = 'running';
CREATE INDEX turns_by_group ON turns (parent, job_group) WHERE job_group IS NOT NULL;
CREATE TABLE joined (
    key TEXT PRIMARY KEY,
    turn TEXT NOT NULL
, digest TEXT);
CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    root TEXT NOT NULL,
    session TEXT NOT NULL,
    turn INTEGER NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    type TEXT NOT NULL,
    body TEXT NOT NULL
, level INTEGER);
CREATE INDEX events_by_session ON events (session, seq);
CREATE INDEX events_by_root ON events (root, seq);
CREATE TABLE inbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL,
    turn TEXT,
    cause TEXT,
    wakes INTEGER NOT NULL,
    message TEXT
, source TEXT);
CREATE INDEX inbox_by_session ON inbox (session, turn);
CREATE TABLE interactions (
    id TEXT PRIMARY KEY,
    app TEXT NOT NULL,
    root TEXT NOT NULL,
    session TEXT NOT NULL,
    key TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    answer TEXT
);
CREATE UNIQUE INDEX interactions_by_key ON interactions (session, key);
CREATE INDEX interactions_pending ON interactions (root) WHERE answer IS NULL;
CREATE TABLE definitions (
    app TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    version INTEGER NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL, imported TEXT NOT NULL DEFAULT '[]', origin TEXT,
    PRIMARY KEY (app, namespace, name)
);
CREATE TABLE apps (
    name TEXT PRIMARY KEY,
    snapshot TEXT NOT NULL
);
CREATE TABLE passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    shelf TEXT NOT NULL,
    source TEXT NOT NULL,
    place TEXT NOT NULL,
    text TEXT NOT NULL,
    terms TEXT NOT NULL
);
CREATE INDEX passages_by_shelf ON passages (shelf, id);
CREATE INDEX passages_by_source ON passages (shelf, source);
CREATE TABLE sources (
    app TEXT NOT NULL,
    collection TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    passages INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL, user_id TEXT,
    PRIMARY KEY (app, collection, name)
);
CREATE TABLE vectors (
    passage BIGINT NOT NULL,
    shelf TEXT NOT NULL,
    model TEXT NOT NULL,
    vector BYTEA NOT NULL,
    PRIMARY KEY (passage, model)
);
CREATE INDEX vectors_by_shelf ON vectors (shelf, model, passage);
CREATE TABLE graphs (
    app TEXT NOT NULL,
    name TEXT NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (app, name)
);
CREATE VIRTUAL TABLE passage_index USING fts5 (
    terms, shelf, content = passages, content_rowid = id, tokenize = 'porter ascii'
);
CREATE TRIGGER index_passage AFTER INSERT ON passages BEGIN
    INSERT INTO passage_index (rowid, terms, shelf) VALUES (new.id, new.terms, new.shelf); END;
CREATE TRIGGER unindex_passage AFTER DELETE ON passages BEGIN
    INSERT INTO passage_index (passage_index, rowid, terms, shelf)
    VALUES ('delete', old.id, old.terms, old.shelf); END;
CREATE TABLE room_messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    app TEXT NOT NULL,
    room TEXT NOT NULL,
    key TEXT,
    sender TEXT NOT NULL,
    sender_session TEXT,
    time DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
, user_id TEXT);
CREATE INDEX room_messages_in_order ON room_messages (app, room, seq);
CREATE UNIQUE INDEX room_messages_by_key ON room_messages (app, room, key) WHERE key IS NOT NULL;
CREATE TABLE room_members (
    app TEXT NOT NULL,
    room TEXT NOT NULL,
    session TEXT NOT NULL,
    delivered BIGINT NOT NULL,
    PRIMARY KEY (app, room, session)
);
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL,
    app TEXT NOT NULL,
    name TEXT NOT NULL,
    scopes TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    revoked DOUBLE PRECISION
, user_id TEXT, maker TEXT, expires DOUBLE PRECISION);
CREATE UNIQUE INDEX tokens_by_hash ON tokens (hash);
CREATE TABLE taken (
    root TEXT NOT NULL,
    work TEXT NOT NULL,
    turn TEXT NOT NULL,
    PRIMARY KEY (root, work)
) WITHOUT ROWID;
CREATE TABLE chat_forks (
    session TEXT PRIMARY KEY,
    chat TEXT NOT NULL,
    number INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX forks_of_chat ON chat_forks (chat, number);
CREATE TABLE blobs (
    hash TEXT PRIMARY KEY,
    content BYTEA NOT NULL
);
CREATE TABLE blob_holders (
    hash TEXT NOT NULL,
    holder TEXT NOT NULL,
    PRIMARY KEY (hash, holder)
) WITHOUT ROWID;
CREATE INDEX blobs_by_holder ON blob_holders (holder);
CREATE TABLE meters (
    id TEXT PRIMARY KEY,
    root TEXT,
    tokens BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    sessions INTEGER NOT NULL DEFAULT 0
, held_tokens BIGINT NOT NULL DEFAULT 0, held_usd DOUBLE PRECISION NOT NULL DEFAULT 0, app TEXT, user_id TEXT, ends DOUBLE PRECISION) WITHOUT ROWID;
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
CREATE INDEX busy_jobs_apart ON sessions (created) WHERE apart = 1 AND busy = 1;
CREATE INDEX owned_jobs ON sessions (parent, owner) WHERE apart = 1 AND owner IS NOT NULL;
CREATE INDEX sessions_by_sponsor ON sessions (sponsor) WHERE sponsor IS NOT NULL;
CREATE INDEX busy_sponsored ON sessions (created) WHERE sponsor IS NOT NULL AND parent IS NULL AND busy = 1;
CREATE TABLE reservations (
    turn TEXT NOT NULL,
    id TEXT NOT NULL,
    meter TEXT NOT NULL,
    root TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    owner TEXT NOT NULL,
    batched INTEGER NOT NULL,
    tokens BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (turn, id, meter)
);
CREATE INDEX reservations_by_meter ON reservations (meter);
CREATE TABLE batches (
    id TEXT PRIMARY KEY,
    model TEXT NOT NULL,
    size INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    state TEXT NOT NULL,
    sender TEXT,
    provider_id TEXT,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    error TEXT,
    ended DOUBLE PRECISION,
    key_digest TEXT NOT NULL
);
CREATE TABLE batch_items (
    id TEXT PRIMARY KEY,
    batch TEXT NOT NULL,
    root TEXT NOT NULL,
    turn TEXT NOT NULL,
    digest TEXT NOT NULL,
    fitting TEXT NOT NULL,
    taken INTEGER NOT NULL DEFAULT 0,
    result BYTEA
);
CREATE INDEX batch_items_by_batch ON batch_items (batch);
CREATE INDEX batch_items_by_root ON batch_items (root);
CREATE INDEX batch_items_by_turn ON batch_items (turn) WHERE taken = 0;
CREATE INDEX roots_by_user ON sessions (app, user_id, created, id)
    WHERE parent IS NULL AND user_id IS NOT NULL;
CREATE INDEX sources_by_user ON sources (app, user_id) WHERE user_id IS NOT NULL;
CREATE INDEX lasting_events ON events (session, seq)
    WHERE type IN ('task_changed', 'workspace_chosen');
CREATE INDEX queued_events ON events (session, turn) WHERE type = 'turn_queued';
INSERT INTO format VALUES (1);
INSERT INTO format VALUES (2);
