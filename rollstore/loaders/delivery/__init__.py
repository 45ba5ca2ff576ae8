"""How a loader runs: it orders the batches, reads them, and sends them to the device."""
