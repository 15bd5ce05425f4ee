#!/bin/sh
# Wrote this folder, with commit b079f36 installed and on the PATH. Run it from here, with
# FORGE_STORE_URL naming an empty database. What it wrote must never be edited.
set -eu
here=$PWD url=$FORGE_STORE_URL logs=$PWD/../../captures
unset FORGE_STORE_URL
export HOME=/tmp/forge-fixture/home USER=dev LOGNAME=dev FORGE_CHANGE=feat/login
mkdir -p "$HOME" /tmp/forge-fixture/shop /tmp/forge-fixture/team
policy='[budget]\nmax_usd = 5\nwarn_at = 0.5\n[session]\nmax_usd = 9\n[daily]\nmax_usd = 50\n'

spend() {
    forge budget record --usd 1 --change done
    forge budget reset --change done
    forge budget record --usd 2.5 --id deploy --actor ada
    forge budget record --usd 4 || true
    wrong=$(forge timeline --event record --last 1 | tail -1 | cut -d' ' -f1)
    forge budget void --event "$wrong" --reason typo
    forge policy set --max-usd 6 --reason "nearly done"
    for host in claude/plain codex/basic-0.140.0 gemini/basic; do
        forge budget import "${host%/*}" "$logs/$host" --change history
    done
}

hook() {
    printf '{"session_id":"live","transcript_path":"%s/live.jsonl","cwd":"%s",%s}' "$PWD" "$PWD" "$1" |
        forge hooks run claude
}

cd /tmp/forge-fixture/shop
printf "$policy" > forge.toml
spend
row='{"type":"assistant","sessionId":"live","uuid":"%s","timestamp":"%s","message":{"id":"%s","model":"claude-sonnet-4-5","content":[{"type":"tool_use","id":"%s","name":"Bash"}],"usage":{"input_tokens":%s}}}\n'
printf "$row" u0 2026-01-01T00:00:00.000Z before t0 7000 > live.jsonl
hook '"hook_event_name":"UserPromptSubmit"'
printf "$row" u1 "$(date -u +%FT%T.000Z)" during t1 100 >> live.jsonl
hook '"hook_event_name":"PreToolUse","tool_name":"Bash","tool_use_id":"t1"'
rm .forge/rates.json .forge/lock .forge/index.sqlite-journal
mv .forge dot-forge
mv dot-forge/.gitignore dot-forge/dot-gitignore
cp -r . "$here/project"

cd ../team
export FORGE_STORE_URL="$url"
printf "$policy"'[store]\nproject = "shop"\n' > forge.toml
spend
pg_dump --inserts --no-owner "$url" | grep -v '^\\\|^--\|^$' > "$here/postgresql.sql"
rm -r /tmp/forge-fixture
