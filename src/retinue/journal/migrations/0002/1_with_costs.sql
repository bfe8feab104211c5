-- No less than the sum of a meter's reservations. It is counted again when a request does not fit.
ALTER TABLE meters ADD COLUMN held_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE meters ADD COLUMN held_usd DOUBLE PRECISION NOT NULL DEFAULT 0;
-- The meter of a day or a month belongs to no tree.
ALTER TABLE meters ADD COLUMN app TEXT;
ALTER TABLE meters ADD COLUMN user_id TEXT;
ALTER TABLE meters ADD COLUMN ends DOUBLE PRECISION;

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
