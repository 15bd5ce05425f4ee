#!/bin/sh
# Installs the pinned agent hosts where the tests look for them.
set -eu
folder=${TEST_HOSTS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/forge-budget/test-hosts}
rig=$(cd "$(dirname "$0")" && pwd)

install_into() {
    mkdir -p "$folder/$1"
    cp "$rig/$1/package.json" "$folder/$1"
    cd "$folder/$1"
    npm install --silent --no-audit --no-fund --ignore-scripts
}

# Only the install scripts that put a native program into place are run.
install_into .
node node_modules/@anthropic-ai/claude-code/install.cjs

# These hosts have a folder each, so that pi's newer Node is on no other host's PATH.
install_into opencode
npm rebuild --silent opencode-ai
install_into opencode2
npm rebuild --silent @opencode/cli
install_into pi
[ -x node_modules/.bin/node ] || npm rebuild --silent node
install_into copilot
