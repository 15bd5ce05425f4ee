from forge.cli import script

raise SystemExit(script())
