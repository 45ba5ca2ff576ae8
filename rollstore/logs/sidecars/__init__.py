"""Sidecars: the videos, pictures and JSON files that lie beside a log and belong to it."""
