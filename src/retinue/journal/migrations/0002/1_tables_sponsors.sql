ALTER TABLE sessions ADD COLUMN sponsor TEXT;
CREATE INDEX sessions_by_sponsor ON sessions (sponsor) WHERE sponsor IS NOT NULL;
CREATE INDEX busy_sponsored ON sessions (created) WHERE sponsor IS NOT NULL AND parent IS NULL AND busy = 1;
