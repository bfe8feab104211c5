-- The folder of the file that a definition was last applied from, on the store's machine.
ALTER TABLE definitions ADD COLUMN origin TEXT;
-- Of a job: 'reported' once a wait has given its whole group, and 'past' when another round begins.
ALTER TABLE turns ADD COLUMN job_round TEXT;
