-- Run this in Forge's database, as a role that may create roles and owns the schema, or as a
-- superuser. Running it again does no harm.
SET client_min_messages = warning;
DO $$ BEGIN CREATE ROLE forge_spender; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
DO $$ BEGIN CREATE ROLE forge_approver; EXCEPTION WHEN duplicate_object THEN NULL; END $$;

-- A spender adds events, which the server checks and adds up.
GRANT USAGE ON SCHEMA forge TO forge_spender;
GRANT SELECT ON ALL TABLES IN SCHEMA forge TO forge_spender;
GRANT INSERT (project, id, change, event, line) ON forge.events TO forge_spender;
GRANT INSERT, UPDATE ON forge.counted, forge.sessions, forge.last_sessions, forge.plans,
    forge.alerts TO forge_spender;
GRANT INSERT (project, id, expires_at, tokens, usd_nanos, tool_calls, records, spender), DELETE
    ON forge.holds TO forge_spender;

-- An approver also grants, resets, voids, closes and sets the organisation's policy.
GRANT forge_spender TO forge_approver;
GRANT INSERT, UPDATE ON forge.grants, forge.voids TO forge_approver;
GRANT INSERT, DELETE ON forge.policy TO forge_approver;
