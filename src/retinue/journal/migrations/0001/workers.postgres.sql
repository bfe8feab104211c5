-- What each server and worker takes. Its heartbeat is in procrastinate_workers, under the same id.
-- `probe` is a text sealed with its encryption key.
CREATE TABLE workers (
    id BIGINT PRIMARY KEY,
    owner TEXT NOT NULL,
    queues TEXT[] NOT NULL,
    probe TEXT NOT NULL
);
