"""Settings, schedules and preset files."""
