-- What a listing filters by: how the latest turn ended, and a root's own title, casefolded.
ALTER TABLE sessions ADD COLUMN outcome TEXT;
ALTER TABLE sessions ADD COLUMN search TEXT;
