"""The tables that a clinical journal asks for. docs/clinical-measures.md gives each formula."""
