"""What every other package stands on: errors, dtypes, files and the host machine."""
