"""The catalog: what a version says of its episodes, parts and sources."""
