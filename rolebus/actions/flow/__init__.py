"""Actions composed of other actions. `rolebus.flows` has their public names."""
