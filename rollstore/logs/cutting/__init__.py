"""Finding a tape's episodes: absorbing rows, boundaries, endings and fields. Start at `cut`."""
