"""Importers: from other systems' models to Relax."""
