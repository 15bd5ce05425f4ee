-- Taking this lock waits for every write of an older client, and keeps further ones out.
-- While the two new columns are set, the tables have only the events up to that point.
ALTER TABLE forge.version ADD replayed_project text COLLATE "C", ADD replayed_position bigint;
UPDATE forge.version SET version = 2, replayed_project = '', replayed_position = 0;

-- The role that stored each event. It is null for those of schema 1.
ALTER TABLE forge.events ADD db_user text, ALTER db_user SET DEFAULT session_user;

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
-- The organisation's totals are those of all projects.
CREATE INDEX ON forge.totals (grouping, owner, period);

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
    -- Where the first 201 of the key's records are among the events.
    positions bigint[],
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
    PRIMARY KEY (session, project)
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
    spender json NOT NULL CHECK (json_typeof(spender) = 'object'),
    db_user text NOT NULL DEFAULT session_user,
    CHECK (least(tokens, usd_nanos, tool_calls, records) >= 0),
    PRIMARY KEY (project, id)
);

-- The organisation's policy, if it has one. Its own events have the empty project.
CREATE TABLE forge.policy (
    content text NOT NULL,
    set_by text NOT NULL DEFAULT session_user,
    set_at text NOT NULL
);
CREATE UNIQUE INDEX ON forge.policy ((true));

-- When each person's machine last stored an event, by the server's clock.
CREATE TABLE forge.machines (
    project text COLLATE "C" NOT NULL,
    actor text COLLATE "C" NOT NULL,
    machine text COLLATE "C" NOT NULL,
    db_user text COLLATE "C" NOT NULL,
    last_seen text COLLATE "C" NOT NULL,
    PRIMARY KEY (project, actor, machine, db_user)
);

-- The day before which records have been deleted. Their totals stay.
CREATE TABLE forge.retention (kept_from text COLLATE "C" NOT NULL);
INSERT INTO forge.retention VALUES ('');

-- Schema 1 kept each project's holds as JSON, in a ledger of the project ' holds'.
WITH moved AS (DELETE FROM forge.ledgers WHERE project = ' holds' RETURNING change, status)
INSERT INTO forge.holds
SELECT change, hold.id, hold.expires_at, amount.*, hold.spender
FROM moved,
    json_to_recordset(status::json) AS hold (id text, expires_at text, amount json, spender json),
    json_to_record(hold.amount)
        AS amount (tokens bigint, usd_nanos bigint, tool_calls bigint, records bigint)
ON CONFLICT DO NOTHING;

-- One row for each record and void. This is the view for other programs.
CREATE VIEW forge.spend AS
SELECT id, (e ->> 'spent_at')::timestamptz AS spent_at, project, change, e ->> 'actor' AS actor,
    db_user, e ->> 'session' AS session, e ->> 'host' AS host, e ->> 'model' AS model,
    e ->> 'tool' AS tool, coalesce(e ->> 'billing', 'paid') AS billing,
    (e -> 'tokens')::bigint AS tokens, ((e -> 'usd_nanos')::numeric / 1e9)::numeric(28, 9) AS usd,
    (e -> 'tool_calls')::bigint AS tool_calls
FROM forge.events, LATERAL (SELECT line::jsonb AS e OFFSET 0) AS parsed
WHERE event IN ('budget.record', 'budget.void');

-- Deletes the records and voids of spend before a day, except each change's last running totals.
CREATE FUNCTION forge.forget_before(day date) RETURNS void LANGUAGE sql AS $$
    UPDATE forge.retention
    SET kept_from = greatest(kept_from, to_char(least(day, current_date - 31), 'YYYY-MM-DD'));
    WITH last AS MATERIALIZED (
        SELECT max(position) AS position FROM forge.events
        WHERE strpos(line, '"total_tokens"') > 0 GROUP BY project, change
    )
    DELETE FROM forge.events v USING forge.retention
    WHERE event IN ('budget.record', 'budget.void')
        AND substring(line FROM '"spent_at": ?"([^"]*)') < kept_from
        AND NOT EXISTS (SELECT FROM last WHERE last.position = v.position);
$$;

-- An approver is whoever may store a grant. So the owner is one, and no role's name matters.
CREATE FUNCTION forge.may_approve() RETURNS boolean LANGUAGE sql STABLE
AS $$ SELECT has_table_privilege(session_user, 'forge.grants', 'INSERT') $$;

CREATE FUNCTION forge.number(e jsonb, name text) RETURNS bigint LANGUAGE sql IMMUTABLE
AS $$ SELECT coalesce((e -> name)::bigint, 0) $$;

CREATE FUNCTION forge.stamp(moment timestamptz) RETURNS text LANGUAGE sql STABLE
AS $$ SELECT to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') $$;

-- The same as in `Origin` in core/spend.py.
CREATE FUNCTION forge.checksum(label text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT ('x' || encode(sha256(convert_to(coalesce(label, ''), 'UTF8')), 'hex'))::bit(32)::bigint
$$;

-- The same as `record_key` in core/events.py.
CREATE FUNCTION forge.record_key(e jsonb) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        'log:' || nullif(e ->> 'host', ''),
        'id:' || length(convert_to(e ->> 'change', 'UTF8'), 'UTF8') || ':' || (e ->> 'change')
    ) || ':' || nullif(e ->> 'key', '')
$$;

-- All that decides which totals a record goes to.
CREATE FUNCTION forge.attribution(e jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_object_agg(name, e -> name) || jsonb_build_object('in_ledger', e ? 'total_tokens')
    FROM unnest('{project,root,change,total_resets,spent_at,session,agent,actor,host,model,billing,
        tool,starts,price_estimated}'::text[]) AS name
$$;

-- What is left of the caller's own spend under a key that no other role has used.
CREATE FUNCTION forge.own_spend(own_project text, own_key text) RETURNS TABLE (
    attribution jsonb, tokens numeric, usd_nanos numeric, tool_calls numeric, cache_reads numeric
) LANGUAGE sql STABLE AS $$
    WITH records AS (
        SELECT v.id, v.db_user, v.line::jsonb AS e
        FROM forge.counted c, unnest(c.positions) AS place, forge.events v
        WHERE c.project = own_project AND c.key = own_key AND cardinality(c.positions) <= 200
            AND v.project = own_project AND v.position = place
    )
    SELECT forge.attribution(e), sum(forge.number(e, 'tokens')), sum(forge.number(e, 'usd_nanos')),
        sum(forge.number(e, 'tool_calls')), sum(forge.number(e, 'cache_read_tokens'))
    FROM records r
    WHERE NOT EXISTS (SELECT FROM records WHERE db_user IS DISTINCT FROM session_user)
        AND NOT EXISTS (
            SELECT FROM forge.counted WHERE project = own_project AND key = 'void:' || r.id
        )
    GROUP BY 1
$$;

-- Whether every reader will take a line for the event that the server takes it for.
CREATE FUNCTION forge.is_sound(id text, change text, event text, line text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    e jsonb := line;
BEGIN
    PERFORM (e ->> 'timestamp')::timestamptz, (e ->> 'spent_at')::timestamptz;
    RETURN length(line) < 16000
        AND e @> jsonb_build_object('schema', 1, 'id', id, 'change', change, 'event', event)
        AND e ?& '{timestamp,actor}'
        AND (event <> 'budget.record' OR e ?& '{tokens,usd_nanos,tool_calls,spent_at}')
        AND (NOT e ? 'total_tokens' OR event IN ('budget.record', 'budget.adopted')
            AND e ?& '{total_usd_nanos,total_tool_calls,total_records,total_resets}')
        AND NOT EXISTS (
            SELECT FROM json_each(line::json) WHERE NOT CASE
                WHEN key IN ('timestamp', 'spent_at') THEN value::text
                    ~ '^"[0-9]{4}-[0-9-]{5}T([01][0-9]|2[0-3])(:[0-5][0-9]){2}[.][0-9]{6}Z"$'
                WHEN key = ANY ('{id,event,change,actor,status,key,session,model,tool,host,agent,
                    period,started_at,log_sizes,logged_at,project,root,granted_at,granted_to,window,
                    scope,measure,voids,delivers,raised_at,reached,billing,starts,machine,message,
                    plan_windows}') THEN json_typeof(value) = 'string'
                WHEN key = ANY ('{schema,tokens,usd_nanos,tool_calls,total_tokens,total_usd_nanos,
                    total_tool_calls,total_records,total_resets,input_tokens,output_tokens,
                    cache_read_tokens,cache_write_tokens,cache_write_1h_tokens,web_searches,
                    max_tokens,max_usd_nanos,max_tool_calls,base_limit,raised_by}')
                    THEN value::text ~ '^-?[0-9]{1,19}$'
                WHEN key = 'price_estimated' THEN json_typeof(value) = 'boolean'
                ELSE json_typeof(value) = 'string'
                    OR json_typeof(value) IN ('number', 'boolean') AND length(value::text) < 40
            END
        );
END $$;

-- The server adds events up by itself, so a spender needs no right to any total. The groupings
-- are those of core/scopes.py, and the amounts those of store/totals.py.
CREATE FUNCTION forge.add_up() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    is_spender boolean := NOT forge.may_approve();
    needs text := 'needs the role forge_approver, which ' || session_user || ' does not have';
    own text;
    batch jsonb[];
    places bigint[];
    refused text;
BEGIN
    IF EXISTS (SELECT FROM forge.version WHERE replayed_project IS NOT NULL) THEN
        RAISE 'the totals are being rebuilt';
    END IF;
    SELECT event INTO refused FROM added WHERE CASE
        WHEN event = 'org.set' THEN NOT has_table_privilege(session_user, 'forge.policy', 'INSERT')
        ELSE is_spender AND event <> ALL ('{budget.record,budget.adopted,budget.warning,
            budget.exceeded,budget.refused,alert.delivered,session.started,breaker.tripped,
            policy.set}')
    END;
    IF FOUND THEN
        RAISE SQLSTATE 'FG001' USING MESSAGE = format('the event %s %s', refused, needs);
    END IF;
    IF is_spender AND EXISTS (SELECT FROM added WHERE NOT forge.is_sound(id, change, event, line))
    THEN
        RAISE SQLSTATE 'FG001' USING MESSAGE = 'an event of an unusual form ' || needs;
    END IF;

    FOR own, batch, places IN
        SELECT project, array_agg(line::jsonb ORDER BY position), array_agg(position ORDER BY position)
        FROM added GROUP BY project
    LOOP
        -- Forge's own clients have this lock already.
        PERFORM pg_advisory_xact_lock(1718579815, hashtext(own));

        IF is_spender AND EXISTS (
            SELECT FROM (
                SELECT e, coalesce(lag(e) OVER (PARTITION BY e ->> 'change' ORDER BY n), (
                    SELECT jsonb_build_object('total_tokens', tokens, 'total_usd_nanos', usd_nanos,
                        'total_tool_calls', tool_calls, 'total_records', records,
                        'total_resets', resets)
                    FROM forge.ledgers WHERE project = own AND change = e ->> 'change'
                )) AS before
                FROM unnest(batch) WITH ORDINALITY AS u (e, n) WHERE e ? 'total_tokens'
            ) AS moves
            WHERE e ? 'closed' OR e ->> 'status' = 'closed'
                OR forge.number(e, 'total_resets') <> forge.number(before, 'total_resets')
                OR forge.number(e, 'total_records') < forge.number(before, 'total_records')
                OR EXISTS (
                    SELECT FROM unnest('{tokens,usd_nanos,tool_calls}'::text[]) AS name
                    WHERE forge.number(e, 'total_' || name) < greatest(0,
                        forge.number(before, 'total_' || name)
                        + forge.number(e, name) * (e ->> 'event' = 'budget.record')::int)
                )
        ) THEN
            RAISE SQLSTATE 'FG001' USING MESSAGE = 'lowering or closing a ledger ' || needs;
        END IF;

        INSERT INTO forge.ledgers
        SELECT DISTINCT ON (e ->> 'change') own, e ->> 'change', forge.number(e, 'total_tokens'),
            forge.number(e, 'total_usd_nanos'), forge.number(e, 'total_tool_calls'),
            forge.number(e, 'total_records'), forge.number(e, 'total_resets'),
            CASE WHEN e -> 'closed' = 'true' THEN 'closed' ELSE coalesce(e ->> 'status', 'ok') END
        FROM unnest(batch) WITH ORDINALITY AS u (e, n) WHERE e ? 'total_tokens'
        ORDER BY e ->> 'change', n DESC
        ON CONFLICT (project, change) DO UPDATE SET tokens = excluded.tokens,
            usd_nanos = excluded.usd_nanos, tool_calls = excluded.tool_calls,
            records = excluded.records, resets = excluded.resets, status = excluded.status;

        INSERT INTO forge.counted AS t
        SELECT own, forge.record_key(e), sum(forge.number(e, 'tokens')),
            sum(forge.number(e, 'usd_nanos')), sum(forge.number(e, 'tool_calls')), count(*),
            sum(forge.number(e, 'input_tokens')), sum(forge.number(e, 'output_tokens')),
            sum(forge.number(e, 'cache_read_tokens')), sum(forge.number(e, 'cache_write_tokens')),
            sum(forge.number(e, 'cache_write_1h_tokens')), sum(forge.number(e, 'web_searches')),
            sum(forge.checksum(e ->> 'session') * (e ? 'model')::int),
            sum(forge.checksum(coalesce(e ->> 'logged_at', e ->> 'spent_at')) * (e ? 'model')::int),
            (array_agg(place))[:201]
        FROM unnest(batch, places) AS u (e, place)
        WHERE e ->> 'event' = 'budget.record' AND e ->> 'key' <> ''
        GROUP BY 2
        ON CONFLICT (project, key) DO UPDATE SET tokens = t.tokens + excluded.tokens,
            usd_nanos = t.usd_nanos + excluded.usd_nanos,
            tool_calls = t.tool_calls + excluded.tool_calls,
            records = t.records + excluded.records,
            input_tokens = t.input_tokens + excluded.input_tokens,
            output_tokens = t.output_tokens + excluded.output_tokens,
            cache_read_tokens = t.cache_read_tokens + excluded.cache_read_tokens,
            cache_write_tokens = t.cache_write_tokens + excluded.cache_write_tokens,
            cache_write_1h_tokens = t.cache_write_1h_tokens + excluded.cache_write_1h_tokens,
            web_searches = t.web_searches + excluded.web_searches,
            session_checksums = t.session_checksums + excluded.session_checksums,
            time_checksums = t.time_checksums + excluded.time_checksums,
            positions = (t.positions || excluded.positions)[:201];

        -- A spender takes from a total only what it has put there itself, under the same key.
        IF is_spender AND EXISTS (
            SELECT FROM unnest(batch) AS e WHERE CASE
                WHEN e ->> 'event' = 'budget.record' AND least(forge.number(e, 'tokens'),
                    forge.number(e, 'usd_nanos'), forge.number(e, 'tool_calls'),
                    forge.number(e, 'cache_read_tokens')) < 0
                THEN NOT EXISTS (
                    SELECT FROM forge.own_spend(own, forge.record_key(e))
                    WHERE attribution = forge.attribution(e)
                        AND least(tokens, usd_nanos, tool_calls, cache_reads) >= 0
                )
            END
        ) THEN
            RAISE SQLSTATE 'FG001' USING MESSAGE = 'taking back spend of another response ' || needs;
        END IF;

        INSERT INTO forge.totals AS t
        SELECT own, g.name, coalesce(g.owner, ''), g.period, g.labels::text, sum(tokens),
            sum(usd_nanos), sum(tool_calls), sum(records), sum(cache_reads),
            sum(tokens * (e ? 'agent')::int), sum(usd_nanos * (e ? 'agent')::int),
            sum(usd_nanos * (e @> '{"price_estimated": true}')::int),
            sum(usd_nanos * (e @> '{"billing": "plan"}')::int),
            count(*) FILTER (WHERE records = 0 AND NOT e ?| '{store,renamed_from,renamed_to}')
        FROM (
            SELECT e, records, forge.number(e, 'tokens') * abs(records) AS tokens,
                forge.number(e, 'usd_nanos') * abs(records) AS usd_nanos,
                forge.number(e, 'tool_calls') * abs(records) AS tool_calls,
                forge.number(e, 'cache_read_tokens') * abs(records) AS cache_reads,
                left(moment, 10) AS day, left(moment, 16) AS minute,
                left(moment, 14) || to_char(substr(moment, 15, 2)::int / 15 * 15, 'FM00') AS quarter,
                left(moment, 14) || to_char(substr(moment, 15, 2)::int / 5 * 5, 'FM00') AS five,
                jsonb_build_array(e -> 'project', e -> 'root') AS place
            FROM unnest(batch) AS e
            JOIN (VALUES ('budget.record', 1), ('budget.void', -1), ('budget.adopted', 0))
                AS kinds (kind, records) ON kind = e ->> 'event',
            coalesce(e ->> 'spent_at', e ->> 'timestamp') AS moment
            OFFSET 0
        ) AS amounts, LATERAL (VALUES
            ('day', '', day, jsonb_build_array(e -> 'model')),
            ('use', '', day, place || jsonb_build_array(
                e -> 'host', e -> 'actor', e -> 'model', e -> 'billing', e -> 'tool')),
            ('session', e ->> 'session', day, place || jsonb_build_array(
                e -> 'host', e -> 'actor', e -> 'billing', e -> 'starts')),
            ('change', e ->> 'change', day, place),
            ('agent', e ->> 'agent', day, place),
            ('quarter', '', quarter, jsonb_build_array(e -> 'model')),
            ('actor', e ->> 'actor', quarter, '[]'),
            ('model', '', quarter, place || jsonb_build_array(
                e -> 'host', e -> 'actor', e -> 'model', e -> 'billing')),
            ('minute', '', minute, '[]'),
            ('recent work', '', five, jsonb_build_array(
                e -> 'change', e -> 'session', e -> 'agent', e -> 'actor', e -> 'model'))
        ) AS g (name, owner, period, labels)
        WHERE g.name <> 'recent work'
            OR minute COLLATE "C" >= left(forge.stamp(now() - interval '24 hours'), 16)
        GROUP BY 2, 3, 4, 5
        ON CONFLICT (project, grouping, owner, period, labels) DO UPDATE SET
            tokens = t.tokens + excluded.tokens,
            usd_nanos = t.usd_nanos + excluded.usd_nanos,
            tool_calls = t.tool_calls + excluded.tool_calls,
            records = t.records + excluded.records,
            cache_read_tokens = t.cache_read_tokens + excluded.cache_read_tokens,
            subagent_tokens = t.subagent_tokens + excluded.subagent_tokens,
            subagent_usd_nanos = t.subagent_usd_nanos + excluded.subagent_usd_nanos,
            estimated_usd_nanos = t.estimated_usd_nanos + excluded.estimated_usd_nanos,
            plan_usd_nanos = t.plan_usd_nanos + excluded.plan_usd_nanos,
            adoptions = t.adoptions + excluded.adoptions;

        INSERT INTO forge.machines
        SELECT DISTINCT own, e ->> 'actor', e ->> 'machine', session_user, forge.stamp(now())
        FROM unnest(batch) AS e
        WHERE e ->> 'event' IN ('budget.record', 'session.started') AND e ?& '{actor,machine}'
        ON CONFLICT (project, actor, machine, db_user) DO UPDATE SET last_seen = excluded.last_seen;
    END LOOP;
    RETURN NULL;
END $$;

-- Whoever may run the function could attach it to a table of their own.
REVOKE ALL ON FUNCTION forge.add_up FROM PUBLIC;
CREATE TRIGGER add_up AFTER INSERT ON forge.events REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION forge.add_up();

-- A spender may set a mark, but not what a key has counted, nor that an event is voided.
ALTER TABLE forge.counted ENABLE ROW LEVEL SECURITY;
CREATE POLICY reading ON forge.counted FOR SELECT USING (true);
CREATE POLICY marking ON forge.counted USING (key !~ '^(id|log|void):' OR forge.may_approve());

-- A spender may end only its own holds, and those that have lapsed.
ALTER TABLE forge.holds ENABLE ROW LEVEL SECURITY;
CREATE POLICY reading ON forge.holds FOR SELECT USING (true);
CREATE POLICY holding ON forge.holds
USING (db_user = session_user OR expires_at < forge.stamp(now()) OR forge.may_approve());

-- All that is new gets the owner of the table that it replaces, and the rights on that.
DO $$
DECLARE
    sums pg_class := (SELECT c FROM pg_class c WHERE oid = 'forge.sums'::regclass);
    written text[] := '{totals,counted,grants,voids,pauses,sessions,last_sessions,plans,alerts,holds}';
    added text;
    given record;
BEGIN
    FOREACH added IN ARRAY written || '{policy,machines,retention,spend}' LOOP
        EXECUTE format('ALTER TABLE forge.%I OWNER TO %s', added, sums.relowner::regrole);
        FOR given IN
            SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
            FROM aclexplode(sums.relacl) WHERE added = ANY (written) OR privilege_type = 'SELECT'
        LOOP
            EXECUTE format('GRANT %s ON forge.%I TO %s', given.privilege_type, added, given.grantee);
            IF added = 'holds' AND given.privilege_type = 'UPDATE' THEN
                EXECUTE format('GRANT DELETE ON forge.holds TO %s', given.grantee);
            END IF;
        END LOOP;
    END LOOP;
    FOREACH added IN ARRAY '{forget_before,may_approve,number,stamp,checksum,record_key,
        attribution,own_spend,is_sound,add_up}'::text[]
    LOOP
        EXECUTE format('ALTER FUNCTION forge.%I OWNER TO %s', added, sums.relowner::regrole);
    END LOOP;
END $$;

DROP TABLE forge.sums;
