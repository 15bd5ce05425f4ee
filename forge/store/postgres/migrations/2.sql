-- Taking this lock waits for every write of an older client, and keeps further ones out.
-- While the two new columns are set, the tables have only the events up to that point.
ALTER TABLE forge.version ADD replayed_project text COLLATE "C", ADD replayed_position bigint;
UPDATE forge.version SET version = 2, replayed_project = '', replayed_position = 0;

-- Every sum, for ceilings and for reports. `labels` is a JSON list.
CREATE TABLE forge.totals (
    project text COLLATE "C" NOT NULL,
    grouping text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    period text COLLATE "C" NOT NULL,
    labels text COLLATE "C" NOT NULL,
    tokens numeric NOT NULL,
    usd_nanos numeric NOT NULL,
    tool_calls numeric NOT NULL,
    records bigint NOT NULL,
    cache_read_tokens numeric NOT NULL,
    subagent_tokens numeric NOT NULL,
    subagent_usd_nanos numeric NOT NULL,
    estimated_usd_nanos numeric NOT NULL,
    plan_usd_nanos numeric NOT NULL,
    adoptions bigint NOT NULL,
    PRIMARY KEY (project, grouping, owner, period, labels)
);

-- What each key has counted. Alerts and voids have keys too, so that each happens once.
CREATE TABLE forge.counted (
    project text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    tokens bigint NOT NULL,
    usd_nanos bigint NOT NULL,
    tool_calls bigint NOT NULL,
    records bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    cache_write_1h_tokens bigint NOT NULL,
    web_searches bigint NOT NULL,
    session_checksums bigint NOT NULL,
    time_checksums bigint NOT NULL,
    PRIMARY KEY (project, key)
);

CREATE TABLE forge.grants (
    project text COLLATE "C" NOT NULL,
    scope text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    granted_at text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    period text NOT NULL,
    measure text NOT NULL,
    base_limit bigint NOT NULL,
    raised_by bigint NOT NULL,
    granted bigint,
    spent bigint,
    revoked_at text,
    PRIMARY KEY (project, scope, owner, granted_at, id)
);

-- `void` is the budget.void event, as JSON.
CREATE TABLE forge.voids (
    project text COLLATE "C" NOT NULL,
    voided_at text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    void text NOT NULL,
    PRIMARY KEY (project, voided_at, id)
);

-- When the latest pause ends. The empty owner stands for the whole budget.
CREATE TABLE forge.pauses (
    project text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    until text NOT NULL,
    PRIMARY KEY (project, owner)
);

-- `started` is the session.started event, as JSON.
CREATE TABLE forge.sessions (
    project text COLLATE "C" NOT NULL,
    session text COLLATE "C" NOT NULL,
    started text,
    last_change text,
    last_seen text COLLATE "C",
    first_spent text COLLATE "C",
    PRIMARY KEY (project, session)
);

-- The session that last spent on each change. The empty change stands for any.
CREATE TABLE forge.last_sessions (
    project text COLLATE "C" NOT NULL,
    change text COLLATE "C" NOT NULL,
    session text NOT NULL,
    PRIMARY KEY (project, change)
);

-- What a host last said of each person's subscription.
CREATE TABLE forge.plans (
    project text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    windows text NOT NULL,
    PRIMARY KEY (project, account)
);

-- `alert` is the event as JSON, and empty once every address has it. `reached` has their numbers.
CREATE TABLE forge.alerts (
    project text COLLATE "C" NOT NULL,
    raised_at text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    alert text,
    reached text,
    PRIMARY KEY (project, raised_at, id)
);

-- No event holds these. `spender` has the event fields that say whose a hold is.
CREATE TABLE forge.holds (
    project text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    expires_at text COLLATE "C" NOT NULL,
    tokens bigint NOT NULL,
    usd_nanos bigint NOT NULL,
    tool_calls bigint NOT NULL,
    records bigint NOT NULL,
    spender json NOT NULL,
    PRIMARY KEY (project, id)
);

-- Schema 1 kept each project's holds as JSON, in a ledger of the project ' holds'.
WITH moved AS (DELETE FROM forge.ledgers WHERE project = ' holds' RETURNING change, status)
INSERT INTO forge.holds
SELECT change, hold.id, hold.expires_at, amount.*, hold.spender
FROM moved,
    json_to_recordset(status::json) AS hold (id text, expires_at text, amount json, spender json),
    json_to_record(hold.amount)
        AS amount (tokens bigint, usd_nanos bigint, tool_calls bigint, records bigint)
ON CONFLICT DO NOTHING;

-- The new tables get the owner and the rights of the one that they replace.
DO $$
DECLARE
    sums pg_class := (SELECT c FROM pg_class c WHERE oid = 'forge.sums'::regclass);
    added text;
    given record;
BEGIN
    FOREACH added IN ARRAY '{totals,counted,grants,voids,pauses,sessions,last_sessions,plans,alerts,holds}'::text[]
    LOOP
        EXECUTE format('ALTER TABLE forge.%I OWNER TO %s', added, sums.relowner::regrole);
        FOR given IN
            SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
            FROM aclexplode(sums.relacl)
        LOOP
            EXECUTE format('GRANT %s ON forge.%I TO %s', given.privilege_type, added, given.grantee);
            IF added = 'holds' AND given.privilege_type = 'UPDATE' THEN
                EXECUTE format('GRANT DELETE ON forge.holds TO %s', given.grantee);
            END IF;
        END LOOP;
    END LOOP;
END $$;

DROP TABLE forge.sums;
