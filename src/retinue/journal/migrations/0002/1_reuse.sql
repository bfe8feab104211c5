ALTER TABLE turns ADD COLUMN reused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN saved_usd DOUBLE PRECISION NOT NULL DEFAULT 0;

CREATE TABLE taken (
    root TEXT NOT NULL,
    work TEXT NOT NULL,
    turn TEXT NOT NULL,
    PRIMARY KEY (root, work)
) {keyed};

CREATE TABLE chat_forks (
    session TEXT PRIMARY KEY,
    chat TEXT NOT NULL,
    number INTEGER NOT NULL
) {keyed};
CREATE INDEX forks_of_chat ON chat_forks (chat, number);
