"""The `software` team: product manager, architect, engineer and tester."""
