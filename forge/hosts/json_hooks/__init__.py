"""What all hosts share that list their hooks in a JSON settings file."""
