CREATE SCHEMA forge;
CREATE TABLE forge.events (
    project text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    change text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL,
    line text NOT NULL
);
ALTER TABLE forge.events ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME forge.events_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE forge.ledgers (
    project text NOT NULL COLLATE pg_catalog."C",
    change text NOT NULL COLLATE pg_catalog."C",
    tokens bigint NOT NULL,
    usd_nanos bigint NOT NULL,
    tool_calls bigint NOT NULL,
    records bigint NOT NULL,
    resets bigint NOT NULL,
    status text NOT NULL
);
CREATE TABLE forge.sums (
    project text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    tokens numeric NOT NULL,
    usd_nanos numeric NOT NULL,
    tool_calls numeric NOT NULL,
    records bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    cache_write_1h_tokens bigint NOT NULL,
    web_searches bigint NOT NULL
);
CREATE TABLE forge.version (
    version integer NOT NULL
);
INSERT INTO forge.events OVERRIDING SYSTEM VALUE VALUES ('shop', 1, '9667c60e88a797e05031', 'c', 'budget.record', '{"schema":1,"id":"9667c60e88a797e05031","timestamp":"2026-12-25T10:00:00.000000Z","level":"info","event":"budget.record","project":"shop","machine":"laptop","change":"c","actor":"dev","tokens":0,"usd":2.5,"usd_nanos":2500000000,"tool_calls":0,"total_tokens":0,"total_usd":2.5,"total_usd_nanos":2500000000,"total_tool_calls":0,"total_records":1,"total_resets":0,"spent_at":"2026-12-25T10:00:00.000000Z","status":"ok","key":"deploy","store":"shared"}');
INSERT INTO forge.ledgers VALUES ('shop', 'c', 0, 2500000000, 0, 1, 0, 'ok');
INSERT INTO forge.sums VALUES ('shop', 'slot:2026-12-25T10:00', 0, 2500000000, 0, 1, 0, 0, 0, 0, 0, 0);
INSERT INTO forge.sums VALUES ('shop', 'burn:2026-12-25T10:00:c', 0, 2500000000, 0, 1, 0, 0, 0, 0, 0, 0);
INSERT INTO forge.sums VALUES ('shop', 'id:1:c:deploy', 0, 2500000000, 0, 1, 0, 0, 0, 0, 0, 0);
INSERT INTO forge.version VALUES (1);
SELECT pg_catalog.setval('forge.events_position_seq', 1, true);
ALTER TABLE ONLY forge.events
    ADD CONSTRAINT events_id_project_key UNIQUE (id, project);
ALTER TABLE ONLY forge.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (project, "position");
ALTER TABLE ONLY forge.ledgers
    ADD CONSTRAINT ledgers_pkey PRIMARY KEY (project, change);
ALTER TABLE ONLY forge.sums
    ADD CONSTRAINT sums_pkey PRIMARY KEY (project, name);
