"""The `software` team: product manager, architect, engineer, tester and reviewer."""
