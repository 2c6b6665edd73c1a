-- Format 4. Times are milliseconds since 1970. A key or a bound is a BSON type byte, then the
-- value's bytes.
--
-- SQLite has no checksums, but its integrity check holds each index against its table. So whatever
-- could turn a verdict into "same" is also in an index, or has a checksum of its own.

-- JSON by name: what is compared, each stream's position, notes, activity and the last verdict.
CREATE TABLE run (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
CREATE INDEX run_copy ON run (name, value);

CREATE TABLE collections (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source_name TEXT NOT NULL,
    target_name TEXT NOT NULL UNIQUE,
    -- How the run keeps up with changes to its documents. See `Method`.
    method TEXT NOT NULL DEFAULT 'none',
    -- The UUIDs of the two collections that the units were read from, and any rules of the
    -- collection's own that they were read by. Null if the scan must start again.
    uuids TEXT,
    -- JSON: the version, from before the scan, of each side that the streams do not cover.
    versions TEXT,
    -- Whether a stream has named one of its documents since the scan began.
    changed INTEGER NOT NULL DEFAULT 0,
    -- About how many documents it has.
    documents INTEGER NOT NULL DEFAULT 0,
    -- Why work on it has stopped, until it is opened again.
    failure TEXT
) STRICT;
CREATE INDEX collections_copy ON collections (target_name, method, uuids, versions, changed);

-- Key ranges that cover each collection once.
CREATE TABLE units (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
    lower BLOB,
    upper BLOB,
    documents INTEGER NOT NULL,
    done INTEGER NOT NULL DEFAULT 0,
    source_count INTEGER NOT NULL DEFAULT 0,
    target_count INTEGER NOT NULL DEFAULT 0,
    -- JSON: each side's checksum, which a second reading must match.
    checksums TEXT,
    -- Whether its digests differed although its documents then did not.
    unsteady INTEGER NOT NULL DEFAULT 0,
    -- JSON: how far each side has been read, if that is done in stored order. The keys are in files.
    passes TEXT
) STRICT;
CREATE INDEX units_to_do ON units (done, id, collection, lower, upper);
CREATE INDEX units_by_collection ON units (collection, unsteady);

-- A queue of keys to recheck. A key that changes again is added again, so taking a row out after
-- its recheck can never lose a later change.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
    since INTEGER NOT NULL,
    count INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    -- A BSON document whose values are the keys.
    keys BLOB NOT NULL
) STRICT;
CREATE INDEX changes_by_collection ON changes (collection, since, count);

CREATE TABLE differences (
    collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
    -- The unit that found it; 0 for a recheck, and -1 for the comparison of definitions.
    finder INTEGER NOT NULL,
    -- A document's key, or the name of a property. Of a long one, its start and a hash.
    key BLOB NOT NULL,
    since INTEGER NOT NULL,
    -- JSON: its kind, and the names and types of the fields or the two definitions.
    detail TEXT NOT NULL,
    -- The whole key, if it is long.
    long_key BLOB
) STRICT;
CREATE INDEX differences_by_key ON differences (collection, key);
CREATE INDEX differences_by_finder ON differences (finder, collection);

-- The documents whose differences the latest run accepts, which `status` leaves out.
CREATE TABLE accepted (
    collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
    -- As the table of differences has it.
    key BLOB NOT NULL,
    -- missing, extra or changed.
    kind TEXT NOT NULL,
    PRIMARY KEY (collection, key, kind)
) STRICT, WITHOUT ROWID;
