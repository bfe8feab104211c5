-- Knowledge and memories. `terms` is the searchable form of `text`, and `shelf` is one token that
-- stands for an app's collection.
CREATE TABLE passages (
    id {serial},
    shelf TEXT NOT NULL,
    source TEXT NOT NULL,
    place TEXT NOT NULL,
    text TEXT NOT NULL,
    terms TEXT NOT NULL
);
CREATE INDEX passages_by_shelf ON passages (shelf, id);
CREATE INDEX passages_by_source ON passages (shelf, source);

CREATE TABLE sources (
    app TEXT NOT NULL,
    collection TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    passages INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (app, collection, name)
);

CREATE TABLE vectors (
    passage BIGINT NOT NULL,
    shelf TEXT NOT NULL,
    model TEXT NOT NULL,
    vector BYTEA NOT NULL,
    PRIMARY KEY (passage, model)
);
CREATE INDEX vectors_by_shelf ON vectors (shelf, model, passage);

CREATE TABLE graphs (
    app TEXT NOT NULL,
    name TEXT NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (app, name)
);
