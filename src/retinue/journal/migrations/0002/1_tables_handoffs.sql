ALTER TABLE sessions ADD COLUMN holders TEXT;
