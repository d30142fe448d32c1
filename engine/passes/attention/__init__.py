"""Recognising attention, and writing it as one operator."""
