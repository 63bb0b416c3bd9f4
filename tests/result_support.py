"""Queries on a Result, for assertions."""


def find_notes(result, text):
    return [note for note in result.notes if text in note]
