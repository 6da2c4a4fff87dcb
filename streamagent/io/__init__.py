"""The bus, message formats and files."""
