-- The folder of the file that a definition was last applied from, on the store's machine.
ALTER TABLE definitions ADD COLUMN origin TEXT;
-- Of a job: 'reported' once a wait has given its whole group, and 'past' when another round begins.
ALTER TABLE turns ADD COLUMN job_round TEXT;
-- Of a job of a group: whether it has an owner of its own.
ALTER TABLE sessions ADD COLUMN apart INTEGER NOT NULL DEFAULT 0;
CREATE INDEX busy_jobs_apart ON sessions (created) WHERE apart = 1 AND busy = 1;
CREATE INDEX owned_jobs ON sessions (parent, owner) WHERE apart = 1 AND owner IS NOT NULL;
