"""What the hosts share that load a JavaScript plugin."""
