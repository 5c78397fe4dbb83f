"""Requests to serve: traces read from files, built-in length presets and arrival processes."""
