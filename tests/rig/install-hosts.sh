#!/bin/sh
# Installs the pinned agent hosts where the tests look for them.
set -eu
folder=${TEST_HOSTS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/forge-budget/test-hosts}
mkdir -p "$folder"
cp "$(dirname "$0")/package.json" "$folder"
cd "$folder"
npm install --silent --no-audit --no-fund --ignore-scripts
# The one install script that is needed: it links Claude Code's native binary into place.
node node_modules/@anthropic-ai/claude-code/install.cjs
