"""Typed settings that check themselves."""
