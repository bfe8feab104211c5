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
    size INTEGER NOT NULL,
    owner TEXT,
    served INTEGER NOT NULL,
    placed INTEGER NOT NULL,
    barrier TEXT,
    barrier_deadline DOUBLE PRECISION
);
CREATE INDEX sessions_by_root ON sessions (root);
CREATE INDEX sessions_by_parent ON sessions (parent, conversation) WHERE parent IS NOT NULL;
CREATE INDEX roots_by_age ON sessions (app, created, id) WHERE parent IS NULL;
CREATE INDEX roots_by_state ON sessions (app, state, created, id) WHERE parent IS NULL;
CREATE INDEX roots_by_kind ON sessions (app, kind, created, id) WHERE parent IS NULL;
CREATE INDEX roots_by_principal ON sessions (principal, created, id)
    WHERE parent IS NULL AND principal IS NOT NULL;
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
    spent_tokens BIGINT NOT NULL,
    spent_usd DOUBLE PRECISION NOT NULL,
    spec TEXT NOT NULL,
    outcome TEXT
);
CREATE INDEX turns_by_root ON turns (root, session, number);
CREATE INDEX turns_by_caller ON turns (parent_turn) WHERE parent_turn IS NOT NULL;
CREATE UNIQUE INDEX turns_by_key ON turns (key) WHERE key IS NOT NULL;
CREATE INDEX turns_queued ON turns (parent, created) WHERE state = 'queued';
CREATE INDEX turns_running ON turns (root) WHERE state = 'running';
CREATE INDEX turns_by_group ON turns (parent, job_group) WHERE job_group IS NOT NULL;

-- The keys of messages that joined a running turn, and so have no turn of their own.
CREATE TABLE joined (
    key TEXT PRIMARY KEY,
    turn TEXT NOT NULL
);

CREATE TABLE events (
    seq {serial},
    root TEXT NOT NULL,
    session TEXT NOT NULL,
    turn INTEGER NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    type TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX events_by_session ON events (session, seq);
CREATE INDEX events_by_root ON events (root, seq);
CREATE INDEX log_events ON events (seq) WHERE type = 'log';

CREATE TABLE inbox (
    seq {serial},
    session TEXT NOT NULL,
    turn TEXT,
    cause TEXT,
    wakes INTEGER NOT NULL,
    message TEXT
);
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
    body TEXT NOT NULL,
    PRIMARY KEY (app, namespace, name)
);

CREATE TABLE apps (
    name TEXT PRIMARY KEY,
    snapshot TEXT NOT NULL
);

CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE tree_keys (
    root TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
);
