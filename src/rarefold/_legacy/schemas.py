"""Migrations of stored schemas from earlier formats."""

from typing import Any


def upgraded_schema(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a stored schema of any format, as today's `Schema` names them."""
    fields = dict(stored)
    version = fields.pop("format")
    if version == 1:
        # Format 1 knew only numbers and categories, and did not record the rare classes.
        fields["columns"] = {
            name: {"kind": "number" if cells == "number" else "category", "cells": cells}
            for name, cells in fields.pop("features").items()
        }
        fields["rare"] = list(range(1, len(fields["classes"])))
    if version <= 3:
        # These did not tell a declared notation from a detected one, so neither is binding.
        reading = fields["reading"] = dict(fields["reading"])
        for key in ("decimal", "dayfirst"):
            reading[f"usual_{key}"] = reading.pop(key, None)
        if fields.pop("is_background", False):
            fields["target_kind"] = "background"
        elif fields.get("cut"):
            fields["target_kind"] = "cut"
    if version <= 4:
        fields["reading"] = fields["reading"] | {"is_former": True}
    return fields
