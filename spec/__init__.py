"""Parameters, layouts and the small vocabulary that every other folder shares."""
