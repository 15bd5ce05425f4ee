BEGIN TRANSACTION;
CREATE TABLE assistant_usage_events (output_tokens, cache_read_tokens, cache_write_tokens, id, session_id, agent_id, model, input_tokens, total_nano_aiu, duration_ms, created_at, UNIQUE (id));
INSERT INTO "assistant_usage_events" VALUES(0,0,0,1,'live-copilot',NULL,'gpt-4.1',7000,0,5,'2026-12-29T11:40:00.000000Z');
INSERT INTO "assistant_usage_events" VALUES(0,0,0,2,'live-copilot',NULL,'gpt-4.1',100,0,5,'2026-12-29T11:51:00.000000Z');
CREATE TABLE sessions (id, cwd, UNIQUE (id));
INSERT INTO "sessions" VALUES('live-copilot','/shop');
COMMIT;
