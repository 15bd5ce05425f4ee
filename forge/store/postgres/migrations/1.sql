CREATE TABLE forge.version (version integer NOT NULL);
INSERT INTO forge.version VALUES (1);

-- The truth. `line` is the event exactly as a timeline file holds it.
CREATE TABLE forge.events (
    project text COLLATE "C" NOT NULL,
    position bigint GENERATED ALWAYS AS IDENTITY,
    id text COLLATE "C" NOT NULL,
    change text COLLATE "C" NOT NULL,
    event text NOT NULL,
    line text NOT NULL,
    PRIMARY KEY (project, position),
    UNIQUE (id, project)
);

-- What the events add up to, written in the same transaction as they are.
CREATE TABLE forge.ledgers (
    project text COLLATE "C" NOT NULL,
    change text COLLATE "C" NOT NULL,
    tokens bigint NOT NULL,
    usd_nanos bigint NOT NULL,
    tool_calls bigint NOT NULL,
    records bigint NOT NULL,
    resets bigint NOT NULL,
    status text NOT NULL,
    PRIMARY KEY (project, change)
);

CREATE TABLE forge.sums (
    project text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    tokens numeric NOT NULL,
    usd_nanos numeric NOT NULL,
    tool_calls numeric NOT NULL,
    records bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    cache_write_1h_tokens bigint NOT NULL,
    web_searches bigint NOT NULL,
    PRIMARY KEY (project, name)
);
