CREATE VIRTUAL TABLE passage_index USING fts5 (
    terms, shelf, content = passages, content_rowid = id, tokenize = 'porter ascii'
);
CREATE TRIGGER index_passage AFTER INSERT ON passages BEGIN
    INSERT INTO passage_index (rowid, terms, shelf) VALUES (new.id, new.terms, new.shelf); END;
CREATE TRIGGER unindex_passage AFTER DELETE ON passages BEGIN
    INSERT INTO passage_index (passage_index, rowid, terms, shelf)
    VALUES ('delete', old.id, old.terms, old.shelf); END;
