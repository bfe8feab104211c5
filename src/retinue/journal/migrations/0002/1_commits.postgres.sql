-- Each process's last commit, so that one whose connection broke can tell whether it was stored.
-- PostgreSQL's transaction ids cannot tell: after a crash, it gives those that it lost to others.
CREATE TABLE commits (
    owner TEXT PRIMARY KEY,
    number BIGINT NOT NULL,
    time TIMESTAMPTZ NOT NULL DEFAULT now()
);
