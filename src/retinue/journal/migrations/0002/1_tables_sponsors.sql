ALTER TABLE sessions ADD COLUMN sponsor TEXT;
CREATE INDEX sessions_by_sponsor ON sessions (sponsor) WHERE sponsor IS NOT NULL;
