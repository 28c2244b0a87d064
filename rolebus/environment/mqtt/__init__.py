"""Roles in other processes. MQTT only carries their turns: the host keeps the gate and the ledger."""
