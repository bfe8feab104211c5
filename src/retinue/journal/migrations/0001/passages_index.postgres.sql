ALTER TABLE passages ADD COLUMN lexemes TSVECTOR
    GENERATED ALWAYS AS (to_tsvector('english', terms)) STORED;
CREATE INDEX passage_index ON passages USING gin (lexemes);
