CREATE TABLE room_messages (
    seq {serial},
    app TEXT NOT NULL,
    room TEXT NOT NULL,
    key TEXT,
    sender TEXT NOT NULL,
    sender_session TEXT,
    time DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX room_messages_in_order ON room_messages (app, room, seq);
CREATE UNIQUE INDEX room_messages_by_key ON room_messages (app, room, key) WHERE key IS NOT NULL;

-- "delivered" is the last message that was put in the session's inbox.
CREATE TABLE room_members (
    app TEXT NOT NULL,
    room TEXT NOT NULL,
    session TEXT NOT NULL,
    delivered BIGINT NOT NULL,
    PRIMARY KEY (app, room, session)
);
