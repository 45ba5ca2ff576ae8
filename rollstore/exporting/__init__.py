"""Writing episodes in the formats of other tools."""
