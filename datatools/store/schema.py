"""The catalog's tables at schema version 1, to which `migrations.py` adds. `docs/project.md` explains them."""

_TABLES = """
CREATE TABLE classes (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    becomes INTEGER REFERENCES classes  -- itself; another class once merged; NULL once dropped
);
CREATE TABLE sources (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,                 -- video, photos, dataset or urls
    identity TEXT NOT NULL UNIQUE,      -- a video's content hash; otherwise kind and location
    name TEXT NOT NULL,
    location TEXT NOT NULL,
    frame_count INTEGER,
    fps REAL
);
CREATE INDEX sources_by_name ON sources (name);
CREATE TABLE source_tags (
    source_id INTEGER NOT NULL REFERENCES sources,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (source_id, key)
) WITHOUT ROWID;
CREATE TABLE passes (                   -- finished readings of a video, so that none is repeated
    source_id INTEGER NOT NULL REFERENCES sources,
    settings TEXT NOT NULL,
    PRIMARY KEY (source_id, settings)
) WITHOUT ROWID;
CREATE TABLE recordings (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE images (
    id INTEGER PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    extension TEXT NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL
);
CREATE TABLE fingerprints (image_id INTEGER PRIMARY KEY REFERENCES images, cells BLOB NOT NULL);
CREATE TABLE copies (                   -- two stored images that show the same moment
    image_a INTEGER NOT NULL REFERENCES images,
    image_b INTEGER NOT NULL REFERENCES images,
    kind TEXT NOT NULL,
    PRIMARY KEY (image_a, image_b)
) WITHOUT ROWID;
CREATE TABLE samples (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source_id INTEGER NOT NULL REFERENCES sources,
    recording_id INTEGER NOT NULL REFERENCES recordings,
    image_id INTEGER NOT NULL REFERENCES images,
    name TEXT NOT NULL,
    frame INTEGER,
    time_s REAL,
    series TEXT,                        -- for a numbered photo: its folder and name without the number
    split TEXT,                         -- train, val, test, or gap for one that is kept out of all three
    split_given INTEGER NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'kept',  -- kept, duplicate, excluded or removed
    truth_id INTEGER REFERENCES revisions,
    proposal_id INTEGER REFERENCES revisions
);
CREATE INDEX samples_by_source ON samples (source_id, frame);
CREATE INDEX samples_by_image ON samples (image_id);
CREATE INDEX samples_by_recording ON samples (recording_id);
CREATE INDEX samples_by_series ON samples (series) WHERE series IS NOT NULL;
CREATE TABLE revisions (
    id INTEGER PRIMARY KEY,
    sample_id INTEGER NOT NULL REFERENCES samples,
    channel TEXT NOT NULL,              -- a later revision on the same channel replaces this one
    kind TEXT NOT NULL,                 -- boxes, empty, class_only or withdrawn
    class_id INTEGER REFERENCES classes,
    origin TEXT NOT NULL,
    state TEXT NOT NULL,                -- proposed, confirmed, accepted or rejected
    author TEXT NOT NULL,
    digest TEXT NOT NULL,
    created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX revisions_by_sample ON revisions (sample_id, channel);
CREATE TABLE boxes (
    id INTEGER PRIMARY KEY,
    revision_id INTEGER NOT NULL REFERENCES revisions,
    class_id INTEGER NOT NULL REFERENCES classes,
    x0 REAL NOT NULL, y0 REAL NOT NULL, x1 REAL NOT NULL, y1 REAL NOT NULL,
    score REAL,
    track_id INTEGER,
    ignored INTEGER NOT NULL,
    area REAL,
    origin TEXT NOT NULL
);
CREATE INDEX boxes_by_revision ON boxes (revision_id);
CREATE TABLE skips (
    source_id INTEGER NOT NULL REFERENCES sources,
    item TEXT NOT NULL,
    reason TEXT NOT NULL,
    detail TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (source_id, item, reason)
) WITHOUT ROWID;
CREATE TABLE downloads (                -- the outcome of each URL
    url TEXT PRIMARY KEY,
    source_id INTEGER NOT NULL REFERENCES sources,
    outcome TEXT NOT NULL,
    may_retry INTEGER NOT NULL,
    quota TEXT NOT NULL,                -- the class or synset whose number it counts towards
    image_hash TEXT
) WITHOUT ROWID;
CREATE INDEX downloads_by_image ON downloads (image_hash) WHERE image_hash IS NOT NULL;
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,          -- a hash of what it holds
    classes TEXT NOT NULL,              -- the classes table at the time, as JSON
    created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE snapshot_samples (
    snapshot_id INTEGER NOT NULL REFERENCES snapshots,
    sample_id INTEGER NOT NULL REFERENCES samples,
    revision_id INTEGER NOT NULL REFERENCES revisions,
    split TEXT NOT NULL,
    leaked INTEGER NOT NULL,
    PRIMARY KEY (snapshot_id, sample_id)
) WITHOUT ROWID;
CREATE TABLE tasks (                    -- samples that are in a Label Studio project
    remote TEXT NOT NULL,
    sample_id INTEGER NOT NULL REFERENCES samples,
    task_id INTEGER NOT NULL,
    shown TEXT NOT NULL,                -- a hash of the boxes that the task offers
    answers INTEGER NOT NULL DEFAULT 0, -- how many annotations it had at the last pull
    base_id INTEGER REFERENCES revisions,  -- the sample's truth when the two sides last agreed
    PRIMARY KEY (remote, sample_id)
) WITHOUT ROWID;
CREATE TABLE conflicts (
    sample_id INTEGER NOT NULL REFERENCES samples,
    winner_id INTEGER NOT NULL REFERENCES revisions,
    loser_id INTEGER NOT NULL REFERENCES revisions,
    PRIMARY KEY (sample_id, winner_id, loser_id)
) WITHOUT ROWID;
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
"""

_APPEND_ONLY = "".join(
    f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
    "BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END;"
    for table in ("revisions", "boxes")
    for action in ("UPDATE", "DELETE")
)

SCHEMA = f"BEGIN; {_TABLES} {_APPEND_ONLY} PRAGMA user_version = 1; COMMIT;"
