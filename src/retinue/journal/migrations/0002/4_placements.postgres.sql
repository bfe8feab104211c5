-- Where each running turn of a tree that workers run is, or what it waits for.
CREATE TABLE placements (
    turn TEXT PRIMARY KEY,
    ticket TEXT NOT NULL,
    root TEXT NOT NULL,
    queue TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    state TEXT NOT NULL,
    worker BIGINT,
    declined BIGINT[] NOT NULL DEFAULT '{}',
    reason TEXT NOT NULL DEFAULT '',
    since TIMESTAMPTZ NOT NULL DEFAULT now()
);
CREATE INDEX placements_by_ticket ON placements (ticket);
CREATE INDEX placements_directed ON placements (worker) WHERE state = 'directed';

DELETE FROM workers;
ALTER TABLE workers ADD COLUMN last_heartbeat TIMESTAMPTZ NOT NULL DEFAULT now();
CREATE SEQUENCE worker_ids;

-- The last of Procrastinate's own migrations that its tables have had.
CREATE TABLE queue_format (migration TEXT NOT NULL);

-- Format 1 kept a turn's place in its job, and ran only on Procrastinate 3.10.
INSERT INTO queue_format SELECT '03.04.00_50_post_add_retry_failed_job_procedure.sql'
    WHERE to_regclass('procrastinate_jobs') IS NOT NULL;
DO $$ BEGIN IF to_regclass('procrastinate_jobs') IS NOT NULL THEN
    DELETE FROM procrastinate_jobs WHERE task_name = 'retinue.turn'; END IF; END $$;
INSERT INTO placements (turn, ticket, root, queue, epoch, state)
    SELECT id, id, root, 'default', epoch, 'taken' FROM turns
    WHERE state = 'running' AND root IN (SELECT id FROM sessions WHERE placed = 1);
